// Puts one batch of samples after another into the arena. No batch allocates.
#pragma once

#include "RunningJob.h"
#include "core/data/Balancer.h"
#include "core/data/SampleOrder.h"
#include "core/data/Samples.h"

namespace partita::runtime {

/// Copies one sample of an input to `target` in the arena.
void loadSample(Arena &arena, Dataset &data, std::size_t input, Index sample, std::byte *target);

class Batches {
public:
  Batches(const RunningJob &job, Samples &samples, SampleOrder order, EntryKind kind);

  /// Collective. Reads the batch that starts at `position`, and has the next one prefetched.
  /// Returns the shortest entry that holds it.
  const Entry &load(Index position);
  /// Where in that batch the samples of one of this rank's micro-batches are.
  [[nodiscard]] std::span<const Index> placesOf(Index microBatch) const;

private:
  void dealInOrder();
  void measure(Index position);
  void dealByLength();
  void loadInput(Samples::Side &side, std::size_t input, Index position);

  const RunningJob &job;
  Samples &samples;
  SampleOrder order;
  EntryKind kind;
  /// This rank's, micro-batch after micro-batch.
  std::vector<Index> places;
  /// Of all samples in the batch.
  std::vector<double> lengths;
  Balancer replicas, microBatches;
};

} // namespace partita::runtime
