// What belongs to one step leaves in one write.
#include "formats/logs/RunLog.h"

#include "formats/Json.h"
#include "formats/StoredTensor.h"
#include "formats/logs/Line.h"

#include <array>
#include <charconv>
#include <fstream>

namespace partita::runtime {
namespace {

constexpr std::string_view lineStart = "{\"step\": ";

} // namespace

std::vector<double> readMetric(const std::filesystem::path &folder, const std::string &name) {
  std::vector<double> values;
  std::ifstream lines(folder / "metrics.jsonl");
  for (std::string line; std::getline(lines, line);) {
    const Json value = parseJson(line)[name];
    values.push_back(value.is_number() ? value.get<double>() : std::nan(""));
  }
  return values;
}

StepLines::StepLines(std::string where, Index lastKeptStep) : path(std::move(where)) {
  if (!std::filesystem::exists(path))
    return;
  std::ifstream lines(path);
  for (std::string line; std::getline(lines, line) && !lines.eof(); end += std::ssize(line) + 1) {
    Index step = 0;
    if (line.starts_with(lineStart))
      std::from_chars(line.data() + lineStart.size(), line.data() + line.size(), step);
    if (step > lastKeptStep || line.find('\0') != std::string::npos) // A power cut leaves zeros.
      break;
  }
  file.emplace(path, File::Mode::Update);
  file->truncate(end);
}

void StepLines::append(std::string_view lines) {
  if (!file)
    file.emplace(path, File::Mode::UpdateOrCreate);
  file->writeText(end, lines);
  end += std::ssize(lines);
}

void StepLines::sync() const {
  if (file)
    file->sync();
}

RunLog::RunLog(const std::filesystem::path &folder, const RunPosition &position)
    : steps(folder / "metrics.jsonl", position.step),
      scores(folder / "evaluations.jsonl", position.history.step),
      inspections(folder / "inspection.jsonl", position.step),
      events(folder / "tensorboard", position.step + 1) {
  steps.append(""); // Even a run of no steps has this file.
}

void RunLog::addStep(const StepMetrics &metrics) {
  Line line;
  line.add("{}{}", lineStart, metrics.step);
  line.addField("loss", static_cast<float>(metrics.loss));
  line.addField("grad_norm", static_cast<float>(metrics.gradientNorm));
  line.addField("lr", metrics.lr);
  line.addField("seconds", static_cast<float>(metrics.seconds));
  line.addField("bytes_sent", metrics.sentBytes);
  if (metrics.lossScale)
    line.addField("loss_scale", *metrics.lossScale);
  for (const Figure &rate :
       {Figure{"tokens_per_second", metrics.tokensPerSecond}, {"mfu", metrics.mfu}})
    if (const auto &[name, value] = rate; value > 0) {
      line.addField(name, static_cast<float>(value));
      events.append(metrics.step, {&rate, 1});
    }
  for (const auto &[name, value] : metrics.figures)
    line.addField(name, static_cast<float>(value));
  line.add("}}\n");
  steps.append(line.text());

  const std::array<EventFile::Scalar, 5> scalars = {
      {{"train/loss", metrics.loss},
       {"train/grad_norm", metrics.gradientNorm},
       {"train/lr", metrics.lr},
       {"train/seconds", metrics.seconds},
       {"train/loss_scale", metrics.lossScale.value_or(1)}}};
  events.append(metrics.step, std::span(scalars).first(metrics.lossScale ? 5 : 4));
  for (const Figure &figure : metrics.figures)
    events.append(metrics.step, {&figure, 1});
}

void RunLog::addScore(Index step, const Score &score) {
  Line line;
  line.add("{}{}", lineStart, step);
  line.addField("loss", static_cast<float>(score.loss));
  if (score.accuracy)
    line.addField("accuracy", static_cast<float>(*score.accuracy));
  line.add("}}\n");
  scores.append(line.text());

  const std::array<EventFile::Scalar, 2> scalars = {
      {{"eval/loss", score.loss}, {"eval/accuracy", score.accuracy.value_or(0)}}};
  events.append(step, std::span(scalars).first(score.accuracy ? 2 : 1));
}

void RunLog::addDescriptions(Index step, std::span<const Description> descriptions) {
  std::string text;
  for (const Description &description : descriptions) {
    Line figures;
    figures.addField("mean", static_cast<float>(description.mean));
    figures.addField("std", static_cast<float>(description.deviation));
    figures.addField("min", static_cast<float>(description.minimum));
    figures.addField("max", static_cast<float>(description.maximum));
    text += std::format(R"({}{}, "kind": "{}", "name": {}, "shape": {}{}}})", lineStart, step,
                        description.kind, print(Json(description.name)),
                        printShape(description.shape), figures.text());
    text += '\n';
  }
  inspections.append(text);
}

void RunLog::sync() const {
  for (const StepLines *lines : {&steps, &scores, &inspections})
    lines->sync();
}

} // namespace partita::runtime
