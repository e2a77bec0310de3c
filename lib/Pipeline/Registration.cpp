// Makes the dialects, passes and phases known to `partita-opt`.
#include "partita/Generate/Passes.h"
#include "partita/Normalize/Passes.h"
#include "partita/Partition/Passes.h"
#include "partita/Pipeline/Pipeline.h"
#include "partita/Schedule/Passes.h"
#include "partita/Sync/Passes.h"
#include "partita/Train/Passes.h"

#include "mlir/Transforms/Passes.h"

using namespace mlir;
using llvm::cl::desc, llvm::cl::init;

namespace partita {

namespace {
/// All phases take the same, and each reads those that concern it.
struct PhaseOptions : PassPipelineOptions<PhaseOptions> {
  Option<Loss> loss{*this, "loss", desc("Without one, the program infers"), init(Loss::None),
                    EnumValues<Loss>()};
  Option<std::string> optimizer{*this, "optimizer", init(Job().optimizer)};
  Option<Precision> precision{*this, "precision", init(Precision::Fp32), EnumValues<Precision>()};
  Option<SyncMethod> sync{*this, "sync", init(Sync::Exact), EnumValues<SyncMethod>()};
  Option<std::string> strategy{*this, "strategy", desc("As `--strategy`, but for its micro-batch")};
  Option<unsigned> microBatches{*this, "micro-batches", desc("How many a step has"), init(1)};
};

void registerPhase(StringRef name, StringRef summary, void (*build)(Pipeline &, const Strategy &)) {
  const auto add = [build](OpPassManager &manager, StringRef text,
                           function_ref<LogicalResult(const Twine &)> refuse) {
    PhaseOptions options;
    if (failed(options.parseFromString(text)))
      return failure();
    llvm::Expected<Pins> pins = Pins::parse(options.strategy);
    if (!pins)
      return refuse(toString(pins.takeError()));
    const Strategy &strategy = pins->values;
    Pipeline pipeline({.batchSize = strategy.dp * strategy.microBatchSize *
                                    std::max<int64_t>(options.microBatches, 1),
                       .loss = options.loss,
                       .optimizer = options.optimizer,
                       .sync = {{options.sync}},
                       .precision = options.precision},
                      {strategy, {strategy.tp}});
    build(pipeline, strategy);
    pipeline.moveTo(manager);
    return success();
  };
  registerPassPipeline(
      name, summary, add,
      [](function_ref<void(const mlir::detail::PassOptions &)> show) { show(PhaseOptions()); });
}

Pipeline &train(Pipeline &pipeline, const Strategy &strategy) {
  return pipeline.prepareForward().buildStep(strategy.leastLayers());
}
} // namespace

void registerDialects(DialectRegistry &registry) {
  registry.insert<graph::GraphDialect, dist::DistDialect, exec::ExecDialect, arith::ArithDialect,
                  math::MathDialect, func::FuncDialect>();
}

void registerPasses() {
  registerCanonicalizerPass();
  registerCSEPass();
  registerNormalizePasses();
  registerTrainPasses();
  registerGeneratePasses();
  registerPartitionPasses();
  registerSyncPasses();
  registerSchedulePasses();
  registerPipelinePasses();
  registerPhase("normalize-phase", "Adds the loss, and refines factors",
                [](auto &p, auto &) { p.normalize(); });
  registerPhase("train-phase", "Adds the backward pass and the optimizer",
                [](auto &p, auto &s) { train(p, s); });
  registerPhase("shard-phase", "Makes the step one rank's", [](auto &p, auto &) { p.shard(); });
  registerPhase("stage-phase", "Gives each pipeline rank its schedules",
                [](auto &p, auto &) { p.stage(); });
  registerPhase("schedule-phase", "Forms kernels, and lays out the arenas",
                [](auto &p, auto &) { p.schedule(); });
  registerPhase("all-phases", "Takes imported IR to the exec dialect",
                [](auto &p, auto &s) { train(p.normalize(), s).shard().stage().schedule(); });
}

} // namespace partita
