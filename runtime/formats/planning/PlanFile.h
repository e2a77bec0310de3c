// Plans as JSON files, which docs/formats.md describes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace partita::runtime {

/// The model and the job that a plan is for. `adaptation` and `sync` may be empty.
struct PlanSubject {
  std::string model, adaptation;
  int64_t batch = 0;
  std::map<std::string, int64_t> dims;
  std::string loss, optimizer, precision, sync;
};

struct StoredPlan {
  /// As `--strategy` takes it.
  std::string strategy;
  std::vector<int64_t> tensorAxes, stageEnds, nodeOrder;
  std::vector<std::string> recomputeByLayer, shardPins;
  int64_t bucketBytes = 0, wholeGradientBytes = 0;
  std::vector<int64_t> batchShares;
};

/// Without a subject, only the fields that a plan file shares with `--json`.
std::string printPlan(const StoredPlan &plan, const PlanSubject *subject);
/// Refuses a plan for another subject. What the file leaves out stays as it is in `plan`.
StoredPlan parsePlan(const std::string &bytes, const PlanSubject &subject, StoredPlan plan);

} // namespace partita::runtime
