// Runs the model over all samples. Ranks write their own rows as they go.
#include "Outputs.h"
#include "core/checkpoint/InitialWeights.h"
#include "core/checkpoint/OutputsFile.h"
#include "core/comm/Agreement.h"
#include "core/execution/Batches.h"
#include "core/execution/Executor.h"
#include "core/reporting/Reports.h"

#include <algorithm>

namespace partita::runtime {
namespace {

constexpr const char *operation = "the outputs to be written";

/// Leaves out the rows that only fill a ragged last batch.
void writeBatch(const RunningJob &job, const Batches &batches, Index position, Index sampleCount,
                OutputWriter &writer, const File &file) {
  for (Index microBatch = 0; microBatch < job.microBatchCount(); ++microBatch) {
    const std::span<const Index> places = batches.placesOf(microBatch);
    // Samples that follow each other take one write.
    for (Index row = 0, count = 0; row < std::ssize(places); row += count) {
      count = 1;
      while (row + count < std::ssize(places) && places[row + count] == places[row] + count)
        ++count;
      const Index first = position + places[row];
      writer.write(file, microBatch, row, first, std::clamp<Index>(sampleCount - first, 0, count));
    }
  }
}

void writeAllOutputs(const RunningJob &job, Samples &data, OutputWriter &writer, const File &file) {
  const Index samples = data.count(), batchSize = job.program.batchSize;
  Batches batches(job, data, {SampleOrder::Kind::Once, samples, job.options.seed},
                  EntryKind::Infer);
  Executor executor(job, /*isTraining=*/false);
  ProgressLine progress("sample", 0, samples, job.program.tokensPerSample);
  for (Index position = 0; position < samples; position += batchSize) {
    job.trace.beginStep();
    const Entry &entry = batches.load(position);
    executor.writeSettings(position / batchSize + 1, 0);
    executor.run(entry);
    job.trace.time("end of the step", Activity::Idle, [&] {
      together(job.world, operation, [&] {
        if (job.readsOutputs())
          job.trace.time("write the outputs", Activity::Other,
                         [&] { writeBatch(job, batches, position, samples, writer, file); });
      });
    });
    job.trace.endStep();
    if (const Index count = std::min(batchSize, samples - position); job.isLeader())
      progress.advance(position + count, static_cast<double>(count), std::nullopt);
  }
}

} // namespace

void infer(const RunningJob &job) {
  const char *opening = "the input files to be opened";
  Samples data = makeTogether(job.world, opening, [&] {
    return Samples(job.options.data, job.program, job.options.reading);
  });
  if (const auto madeUp = data.describeMadeUp())
    job.note(*madeUp);
  OutputWriter writer =
      makeTogether(job.world, opening, [&] { return OutputWriter(job, data.only()); });
  loadUnlessLive(job);

  writeOutputsFile(job, writer.fileLayout(),
                   [&](const File &file) { writeAllOutputs(job, data, writer, file); });
}

} // namespace partita::runtime
