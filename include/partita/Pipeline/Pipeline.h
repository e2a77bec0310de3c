// The passes from an imported model to a scheduled program, in order. `partita-opt` runs each pass
// alone, and each phase by its name.
#pragma once

#include "partita/Plan/Job.h"
#include "partita/Plan/Plan.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace partita {

/// Each ends in `verify-phase`.
enum class Phase : uint8_t { Import, Normalize, Train, Shard, Stage, Schedule };
template <>
inline constexpr std::array runtime::enumNames<Phase>{"import", "normalize", "train",
                                                      "shard",  "stage",     "schedule"};

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "partita/Pipeline/Passes.h.inc"

void registerDialects(mlir::DialectRegistry &registry);
/// And the phases, as pipelines.
void registerPasses();

/// Looks on while passes run. Either part may be absent.
struct Observer {
  /// Sees the module at the points that are worth a look, each under a name.
  std::function<void(llvm::StringRef, mlir::ModuleOp)> see;
  std::function<void(mlir::PassManager &)> instrument;

  explicit operator bool() const { return see || instrument; }
};

/// A list of passes. The planner keeps modules from between the phases, and from within two of
/// them.
class Pipeline {
public:
  explicit Pipeline(Job job, Plan plan = {}, Observer observer = {})
      : job(std::move(job)), plan(std::move(plan)), observer(std::move(observer)) {}

  /// What no plan changes: factors, the batch, the loss and norms. `copies` repeats a fixed batch.
  /// `reference` is the frozen model that the job's loss compares with, as `repeatBatch` leaves it.
  Pipeline &normalize(int64_t copies = 1, mlir::ModuleOp reference = {});
  /// Takes an imported model to the job's batch, with all sequences of each sample.
  Pipeline &repeatBatch(int64_t copies);

  /// The forward pass in its final ops and types. Of the strategy it reads `attention` and `ep`.
  Pipeline &prepareForward();
  /// Ends the phase Train with the whole step, as a chain that can be cut into `stages`.
  /// Generation, and a loss that mixes samples, also depend on the micro-batch.
  Pipeline &buildStep(int64_t stages);

  /// What one rank of each stage runs, still as one chain. It begins with `chooseResiduals`.
  Pipeline &shard();
  /// Decides what each block saves for its backward pass.
  Pipeline &chooseResiduals();
  /// Shards such that `chooseResiduals` can still follow. The planner costs all policies from that.
  Pipeline &shardForAnyRecompute();
  /// What `shard` does to blocks once their residuals and their shardings are both known.
  Pipeline &finishBlocks();

  /// Applies the job's sync method, and cuts the chain at `plan.stageEnds`.
  Pipeline &stage();
  /// In the place of Shard and Stage, takes a whole step to its parameter servers' program.
  Pipeline &stageServers();

  /// Gives kernels and arenas, and checks the order of transfers.
  Pipeline &schedule(llvm::StringRef observedAs = "schedule");

  void moveTo(mlir::OpPassManager &manager);
  mlir::LogicalResult run(mlir::ModuleOp module);

private:
  Pipeline &add(auto... more);
  Pipeline &simplify();
  Pipeline &shardAlongAxes();
  Pipeline &observe(const llvm::Twine &name);
  Pipeline &end(Phase phase);

  Job job;
  Plan plan;
  Observer observer;
  std::vector<std::unique_ptr<mlir::Pass>> passes;
};

} // namespace partita
