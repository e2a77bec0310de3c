// Continuous batching: after each step, the rows whose answers have ended take the next prompts.
#include "Rows.h"
#include "core/checkpoint/InitialWeights.h"
#include "core/checkpoint/OutputsFile.h"
#include "core/comm/Agreement.h"
#include "core/reporting/Reports.h"

#include <cstdio>
#include <format>

namespace partita::runtime {
namespace {

SafetensorsLayout layOut(Index samples, Index tokens) {
  return SafetensorsLayout::ofFormat("partita-outputs",
                                     {{"tokens", StoredType::I64, {samples, tokens}},
                                      {"logprobs", StoredType::F32, {samples, tokens}}});
}

class Generation {
public:
  Generation(const RunningJob &job, Prompts &prompts, const SafetensorsLayout &layout,
             const File &file)
      : job(job), options(job.options.generation), layout(layout), file(file), rows(job, prompts),
        progress("sample", 0, prompts.sampleCount(), 1) {}

  void run() {
    const Stopwatch whole;
    double decoding = 0;
    for (rows.admit(); !rows.isIdle(); rows.admit()) {
      const Stopwatch step;
      job.trace.beginStep();
      rows.decode();
      job.trace.endStep();
      for (Rows::Row &row : rows.all())
        if (row.sample >= 0)
          takeToken(row);
      decoding += step.seconds();
    }
    job.note(std::format("{} tokens took {:.3f} s, and their prompts {:.3f} s", generated, decoding,
                         whole.seconds() - decoding));
    if (cutOff > 0)
      job.note(std::format("{} of the answers ended at the program's length of {} tokens", cutOff,
                           job.program.cacheLength()));
  }

private:
  void takeToken(Rows::Row &row) {
    ++generated;
    const Index count = std::ssize(row.logProbabilities);
    const bool isComplete = count == options.maxNewTokens ||
                            std::ranges::count(options.stopTokens, row.tokens.back()) > 0;
    const bool ends = isComplete || std::ssize(row.tokens) == job.program.cacheLength();
    if (options.streams && job.isLeader()) {
      std::puts(std::format(R"({{"sample": {}, "token": {}, "last": {}}})", row.sample,
                            row.tokens.back(), ends)
                    .c_str());
      std::fflush(stdout);
    }
    if (!ends)
      return;
    together(job.world, "an answer to be written", [&] {
      if (job.isLeader())
        writeAnswer(row);
    });
    cutOff += isComplete ? 0 : 1;
    if (!options.streams && job.isLeader())
      progress.advance(++finished, count, std::nullopt);
    row.sample = -1;
  }

  /// The file starts out with zeros, which the log-probabilities after an answer's end keep.
  void writeAnswer(const Rows::Row &row) {
    const auto put = [&]<class T>(const char *name, const std::vector<T> &values) {
      constexpr Index width = sizeof(T);
      file.write(layout.offsetOf(name) + row.sample * options.maxNewTokens * width, values.data(),
                 std::ssize(values) * width);
    };
    answer.assign(row.tokens.end() - std::ssize(row.logProbabilities), row.tokens.end());
    answer.resize(options.maxNewTokens, -1);
    put("tokens", answer);
    put("logprobs", row.logProbabilities);
  }

  const RunningJob &job;
  const GenerationOptions &options;
  const SafetensorsLayout &layout;
  const File &file;
  Rows rows;
  ProgressLine progress;
  std::vector<Index> answer;
  Index generated = 0, finished = 0, cutOff = 0;
};

} // namespace

void generate(const RunningJob &job) {
  const char *opening = "the input files to be opened";
  std::optional<Prompts> prompts;
  together(job.world, opening, [&] { prompts.emplace(job); });
  loadUnlessLive(job);
  const SafetensorsLayout layout =
      layOut(prompts.value().sampleCount(), job.options.generation.maxNewTokens);
  writeOutputsFile(job, layout,
                   [&](const File &file) { Generation(job, prompts.value(), layout, file).run(); });
}

} // namespace partita::runtime
