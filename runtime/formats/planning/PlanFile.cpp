// One list of fields serves reading and writing.
#include "PlanFile.h"

#include "Editable.h"

#include <sstream>

namespace partita::runtime {
namespace {

void forEachChoice(auto &plan, const auto &visit) {
  visit("tensor_axes", plan.tensorAxes, "a list of whole numbers");
  visit("stage_ends", plan.stageEnds, "a list of whole numbers");
  visit("node_order", plan.nodeOrder, "a list of whole numbers");
  visit("recompute_by_link", plan.recomputeByLayer, "a list of strings");
  visit("shard", plan.shardPins, "a list of strings");
  visit("bucket_bytes", plan.bucketBytes, "a whole number");
  visit("whole_gradient_bytes", plan.wholeGradientBytes, "a whole number");
  visit("batch_shares", plan.batchShares, "a list of whole numbers");
}

/// As it reads back, which differs where a name is not UTF-8.
Json toJson(const PlanSubject &subject) {
  const auto orNull = [](const std::string &text) { return text.empty() ? Json() : Json(text); };
  return parseJson(print(Json{{"model", subject.model},
                              {"adaptation", orNull(subject.adaptation)},
                              {"batch", subject.batch},
                              {"dims", subject.dims},
                              {"loss", subject.loss},
                              {"optimizer", subject.optimizer},
                              {"precision", subject.precision},
                              {"sync", orNull(subject.sync)}}));
}

} // namespace

std::string printPlan(const StoredPlan &plan, const PlanSubject *subject) {
  Json file;
  if (subject)
    file = {{"format", "partita-plan"}, {"version", 1}, {"for", toJson(*subject)}};
  std::istringstream items(plan.strategy);
  for (std::string key, value; std::getline(std::getline(items, key, '='), value, ',');)
    file["strategy"][key] = Json::accept(value) ? Json::parse(value) : Json(value);
  forEachChoice(plan, [&](const char *key, const auto &choice, auto) { file[key] = choice; });
  return print(file, 2) + "\n";
}

StoredPlan parsePlan(const std::string &bytes, const PlanSubject &subject, StoredPlan plan) {
  const Json file = parseJson(asUtf8(bytes)), wanted = toJson(subject);
  Fields fields(file, "plan", "plan");
  for (const char *key : {"for", "strategy"})
    if (const Json *value = fields.take(key); !value || !value->is_object())
      fields.complain(key, "an object");
  forEachChoice(plan, [&](auto key, auto &choice, auto kind) { fields.read(key, choice, kind); });
  fields.finish();
  if (plan.bucketBytes < 0)
    throw badInput("'bucket_bytes' is negative");
  if (plan.wholeGradientBytes < 0 || plan.wholeGradientBytes > int64_t{1} << 44)
    throw badInput("'whole_gradient_bytes' must be from 0 to 16 TiB");

  // What a plan does not mention, its job did not use.
  for (const auto &[key, now] : wanted.items())
    if (const Json then = file["for"].value(key, Json()); then != now)
      throw badInput(std::format("it was made for another model or job: its {} is {}, not {}", key,
                                 print(then), print(now)),
                     "give the flags that it was planned with, or plan again");
  for (const auto &[key, value] : file["strategy"].items())
    plan.strategy +=
        key + "=" + (value.is_string() ? value.get<std::string>() : print(value)) + ",";
  return plan;
}

} // namespace partita::runtime
