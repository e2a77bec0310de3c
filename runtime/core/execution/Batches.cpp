// Each rank reads its own samples from the data, so inputs need no communication.
#include "Batches.h"

#include "core/comm/Agreement.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace partita::runtime {
namespace {

/// Under the other sync methods, a replica's own samples leave their mark.
bool isBalanced(const Program &program) {
  return program.sequence.areSamplesInterchangeable && program.sync.method == SyncMethod::Exact &&
         program.microBatchSize < program.batchSize;
}

std::vector<Index> samplesOfReplicas(const RunningJob &job) {
  std::vector<Index> counts(job.world.replicaCount(), job.microBatchCount());
  std::ranges::copy(job.program.shares, counts.begin());
  for (Index &count : counts)
    count *= job.program.microBatchSize;
  return counts;
}

} // namespace

void loadSample(Arena &arena, Dataset &data, std::size_t input, Index sample, std::byte *target) {
  const Port &port = data.portOf(input);
  const Index elements = elementCount(port.shape), width = bytesOf(port.type);
  for (Index first = 0; first < elements; first += ElementReader::mostElements) {
    const Index count = std::min(elements - first, ElementReader::mostElements);
    data.read(input, sample, first, count, arena.forWriting(target + first * width, count * width));
  }
}

Batches::Batches(const RunningJob &job, Samples &samples, SampleOrder order, EntryKind kind)
    : job(job), samples(samples), order(order), kind(kind),
      places(job.microBatchCount() * job.program.microBatchSize), lengths(job.program.batchSize),
      replicas(samplesOfReplicas(job)),
      microBatches(std::vector(job.microBatchCount(), job.program.microBatchSize)) {}

std::span<const Index> Batches::placesOf(Index microBatch) const {
  const Index size = job.program.microBatchSize;
  return std::span(places).subspan(microBatch * size, size);
}

const Entry &Batches::load(Index position) {
  const Program &program = job.program;
  dealInOrder();
  job.trace.time("read the batch", Activity::Other, [&] {
    if (isBalanced(program) || program.entryFor(kind, 1) != program.entryFor(kind))
      measure(position);
    if (isBalanced(program) && std::ranges::min(lengths) < std::ranges::max(lengths))
      dealByLength();
    together(job.world, "a batch to be read", [&] {
      for (Samples::Side &side : samples.sides)
        for (std::size_t input = 0; input < side.inputs.size(); ++input)
          if (job.arena.holds(side.inputs[input].slot))
            loadInput(side, input, position);
    });
  });
  return *program.entryFor(kind, static_cast<Index>(std::ranges::max(lengths)));
}

void Batches::dealInOrder() {
  const Index size = job.program.microBatchSize;
  for (Index microBatch = 0; microBatch < job.microBatchCount(); ++microBatch) {
    const auto first = places.begin() + microBatch * size;
    std::iota(first, first + size, job.pieceOf(microBatch) * size);
  }
}

void Batches::measure(Index position) {
  constexpr const char *operation = "a batch to be measured";
  std::ranges::fill(lengths, 0);
  together(job.world, operation, [&] {
    for (const Index place : places)
      lengths[place] = static_cast<double>(samples.lengthOf(order.sampleAt(position + place)));
  });
  maximumOverRanks(job.world, operation, lengths);
}

/// Where work follows the data, the replica with the most tokens would keep the others waiting,
/// and such a micro-batch the stages of a pipeline.
void Batches::dealByLength() {
  replicas.deal(std::views::iota(Index{0}, job.program.batchSize), lengths);
  std::ranges::copy(microBatches.deal(replicas.bin(job.world.replica()), lengths), places.begin());
}

void Batches::loadInput(Samples::Side &side, std::size_t input, Index position) {
  const Port &port = side.inputs[input];
  const Index bytes = elementCount(port.shape) * bytesOf(port.type);
  for (Index microBatch = 0; microBatch < job.microBatchCount(); ++microBatch) {
    std::byte *target = job.arena.address(port.slot, microBatch);
    for (Index row = 0; row < job.program.microBatchSize; ++row) {
      const Index place = position + placesOf(microBatch)[row];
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
