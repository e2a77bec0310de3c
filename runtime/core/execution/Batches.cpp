// Each rank reads its own samples from the data, so inputs need no communication.
#include "Batches.h"

#include "core/comm/Agreement.h"

#include <algorithm>

namespace partita::runtime {

void loadSample(Arena &arena, Dataset &data, std::size_t input, Index sample, std::byte *target) {
  const Port &port = data.portOf(input);
  const Index elements = elementCount(port.shape), width = bytesOf(port.type);
  for (Index first = 0; first < elements; first += ElementReader::mostElements) {
    const Index count = std::min(elements - first, ElementReader::mostElements);
    data.read(input, sample, first, count, arena.forWriting(target + first * width, count * width));
  }
}

Index Batches::firstSampleOf(Index microBatch) const {
  return job.pieceOf(microBatch) * job.program.microBatchSize;
}

const Entry &Batches::load(Index position) {
  job.trace.time("read the batch", Activity::Other, [&] {
    together(job.world, "a batch to be read", [&] {
      for (Samples::Side &side : samples.sides)
        for (std::size_t input = 0; input < side.inputs.size(); ++input)
          if (job.arena.holds(side.inputs[input].slot))
            loadInput(side, input, position);
    });
  });
  return chooseEntry(position);
}

const Entry &Batches::chooseEntry(Index position) {
  const Program &program = job.program;
  if (program.entryFor(kind, 1) == program.entryFor(kind))
    return *program.entryFor(kind);
  double longest = 0;
  together(job.world, "a batch to be measured", [&] {
    for (Index microBatch = 0; microBatch < job.microBatchCount(); ++microBatch)
      for (Index row = 0; row < program.microBatchSize; ++row) {
        const Index sample = order.sampleAt(position + firstSampleOf(microBatch) + row);
        longest = std::max(longest, static_cast<double>(samples.lengthOf(sample)));
      }
  });
  maximumOverRanks(job.world, "a batch to be measured", std::span(&longest, 1));
  return *program.entryFor(kind, static_cast<Index>(longest));
}

void Batches::loadInput(Samples::Side &side, std::size_t input, Index position) {
  const Port &port = side.inputs[input];
  const Index bytes = elementCount(port.shape) * bytesOf(port.type);
  for (Index microBatch = 0; microBatch < job.microBatchCount(); ++microBatch) {
    std::byte *target = job.arena.address(port.slot, microBatch);
    for (Index row = 0; row < job.program.microBatchSize; ++row) {
      const Index place = position + firstSampleOf(microBatch) + row;
      const auto [shard, sample] = samples.locate(order.sampleAt(place));
      loadSample(job.arena, side.shards[shard], input, sample, target + row * bytes);
      // The system reads ahead by itself when the order is the stored one.
      if (order.kind == SampleOrder::Kind::Shuffled) {
        const auto [later, next] = samples.locate(order.sampleAt(place + job.program.batchSize));
        side.shards[later].prefetch(input, next);
      }
      job.world.reportProgress();
    }
  }
}

} // namespace partita::runtime
