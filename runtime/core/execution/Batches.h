// Puts one batch of samples after another into the arena. It allocates nothing.
#pragma once

#include "RunningJob.h"
#include "core/data/SampleOrder.h"
#include "core/data/Samples.h"

namespace partita::runtime {

/// Copies one sample of an input to `target` in the arena.
void loadSample(Arena &arena, Dataset &data, std::size_t input, Index sample, std::byte *target);

class Batches {
public:
  Batches(const RunningJob &job, Samples &samples, SampleOrder order, EntryKind kind)
      : job(job), samples(samples), order(order), kind(kind) {}

  /// Collective. Reads the batch that starts at `position`, and has the next one prefetched.
  /// Returns the shortest entry that holds it.
  const Entry &load(Index position);
  /// Where in the step's batch this rank's samples for a micro-batch start.
  [[nodiscard]] Index firstSampleOf(Index microBatch) const;

private:
  void loadInput(Samples::Side &side, std::size_t input, Index position);
  const Entry &chooseEntry(Index position);

  const RunningJob &job;
  Samples &samples;
  SampleOrder order;
  EntryKind kind;
};

} // namespace partita::runtime
