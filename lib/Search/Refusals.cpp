// A model that mixes samples cannot have micro-batches. Any other failure to shard is put down to
// the mesh.
#include "Refusals.h"

#include "partita/Pipeline/Pipeline.h"

namespace partita::search {

void Refusals::noteUnsharded(const Strategy &strategy) {
  noteUnrealized(strategy);
  if (!forbidsMicroBatches(strategy))
    unsharded.insert(splitOf(strategy));
}

void Refusals::noteUnrealized(const Strategy &strategy) {
  ++count;
  const int64_t microBatches = strategy.microBatchCount(job.batchSize);
  if (microBatches == 1 || job.onlyGenerates() || mixesSamples.has_value())
    return;
  mlir::ModuleOp step = steps.get(strategy, granularity);
  if (!step)
    return;
  mlir::OwningOpRef<mlir::ModuleOp> module = step.clone();
  mixesSamples = failed(Pipeline(job, {{.microBatchSize = job.batchSize / microBatches}})
                            .shardForAnyRecompute()
                            .run(*module));
}

bool Refusals::forbidsMicroBatches(const Strategy &strategy) const {
  return mixesSamples == true && strategy.microBatchCount(job.batchSize) > 1;
}

bool Refusals::rulesOut(const Strategy &strategy) const {
  return forbidsMicroBatches(strategy) || unsharded.contains(splitOf(strategy));
}

} // namespace partita::search
