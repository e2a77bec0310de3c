// A file spells what a plan holds as enumerations.
#include "partita/Plan/PlanFile.h"

#include "partita/Files/Reading.h"

namespace partita {

runtime::StoredPlan toStored(const Plan &plan) {
  std::vector<std::string> policies;
  for (const Recompute policy : plan.recomputeByLayer)
    policies.emplace_back(runtime::enumName(policy));
  return {plan.strategy.str(), plan.tensorAxes,  plan.stageEnds,          plan.nodeOrder,  policies,
          plan.shardPins,      plan.bucketBytes, plan.wholeGradientBytes, plan.batchShares};
}

llvm::json::Object choicesToJson(const Plan &plan) {
  return *cantFail(llvm::json::parse(printPlan(toStored(plan), nullptr))).getAsObject();
}

llvm::Expected<Plan> readPlan(llvm::StringRef path, const runtime::PlanSubject &subject) {
  return catching(path + ": ", [&] {
    const auto stored =
        parsePlan(contentsOf(path), subject, {.bucketBytes = Plan::defaultBucketBytes});
    llvm::Expected<Pins> pins = Pins::parse(stored.strategy);
    if (!pins)
      throw runtime::badInput(toString(pins.takeError()));
    std::vector<Recompute> policies;
    for (const std::string &name : stored.recomputeByLayer)
      if (policies.emplace_back(runtime::enumNamed<Recompute>(name).value_or(Recompute::Auto)) ==
          Recompute::Auto)
        throw runtime::badInput("recompute_by_link has '" + name +
                                "', which is not none, selective or full");
    return Plan{pins->values,       stored.tensorAxes,         stored.stageEnds,
                policies,           stored.shardPins,          stored.nodeOrder,
                stored.bucketBytes, stored.wholeGradientBytes, stored.batchShares};
  });
}

} // namespace partita
