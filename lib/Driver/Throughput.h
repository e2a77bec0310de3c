// What a step gets done, and how well a plan uses its devices for that.
#pragma once

#include "Planning.h"

namespace partita::driver {

/// The work of a step, which is the same under every plan.
struct Workload {
  explicit Workload(const Subject &subject);

  int64_t samples = 0;
  /// 0 if the model reads no tokens.
  int64_t tokensPerSample = 0;
  /// Of the matmuls, convolutions and attention in both passes. Nothing counts that is recomputed,
  /// padded, or hidden by a causal mask or a window.
  double flops = 0;
};

/// What its FLOPs take at the peak of a cluster's first devices, or 0 if that of any is unknown.
double idealSecondsOf(const Workload &workload, const Cluster &cluster, int64_t devices);

struct Throughput {
  Throughput(const Workload &workload, const Planned &planned);

  /// Adds the three rates to a JSON report.
  void addTo(llvm::json::Object &report) const;

  double samplesPerSecond = 0;
  std::optional<double> tokensPerSecond;
  /// The model's FLOPs as a share of the devices' peak in a half type, if that is known.
  std::optional<double> mfu;
};

/// The bytes of the tensors in one checkpoint, over all ranks.
int64_t checkpointBytesOf(const Realization &realization);

} // namespace partita::driver
