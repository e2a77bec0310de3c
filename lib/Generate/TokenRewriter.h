// Rewrites one block of a model, so that it computes only what some tokens need.
#pragma once

#include "Caches.h"
#include "Origins.h"
#include "dialects/Graph/Builder.h"

#include <map>

namespace partita::generation {

/// The tokens that an entry works on: `count` in each group of rows. In `Decode` each has a row of
/// its own. Otherwise they share the one that the runtime names.
struct Tokens {
  graph::EntryKind kind;
  int64_t count;
};

/// An argument or a result of a block by its number, and what is asked of it.
using Asked = std::pair<unsigned, Demand>;

/// A rewritten value has the dimensions that its demand keeps. Before them stand the groups and the
/// tokens if it differs between tokens, or the groups alone if it only differs between those.
class TokenRewriter {
public:
  /// Fills `function`, which is empty.
  TokenRewriter(mlir::func::FuncOp function, Tokens tokens, const Origins &origins, Caches &caches);

  /// Null, after a diagnostic, if the value mixes positions or samples.
  mlir::Value rewrite(mlir::Value value, Demand demand);
  /// Writes the tokens' part of each value to its cache.
  mlir::LogicalResult update(llvm::ArrayRef<std::pair<mlir::Value, Cache>> cached);

  graph::Builder b;
  /// What the function's arguments stand for.
  llvm::SmallVector<Asked> arguments;

private:
  /// How many leading dimensions a demand gives.
  [[nodiscard]] unsigned leadOf(Demand demand) const;
  [[nodiscard]] mlir::RankedTensorType typeFor(mlir::Value value, Demand demand) const;
  /// `lead` is two letters, for the groups and the tokens.
  [[nodiscard]] std::string lettersFor(const std::string &letters, Demand demand,
                                       llvm::StringRef lead) const;
  mlir::Value perToken(graph::StateOp input);
  mlir::Value rows();

  mlir::Value compute(mlir::Value value, Demand demand);
  mlir::Value computeLeaf(mlir::Operation *op, Demand demand);
  mlir::Value computeIota(graph::IotaOp iota, Demand demand);
  /// Repeats an op on what the demand asks of its operands, which it must let through.
  mlir::Value repeat(mlir::OpResult result, Demand demand);
  /// Computes all positions, and picks the tokens' own.
  mlir::Value pickPositions(mlir::Value value, Demand demand);
  mlir::Value read(graph::StateOp cache);
  /// Gives those of the keys and values that depend on the tokens from their caches.
  mlir::LogicalResult cacheKeys(graph::AttentionOp attention, Demand demand, llvm::StringRef lead,
                                llvm::MutableArrayRef<mlir::Value> operands,
                                graph::Equation &equation);
  mlir::Value refuse(mlir::Value value, Demand demand);

  mlir::func::FuncOp function;
  Tokens tokens;
  const Origins &origins;
  Caches &caches;
  std::map<std::pair<const void *, Demand>, mlir::Value> rewritten;
  llvm::DenseSet<mlir::Value> updated;
};

} // namespace partita::generation
