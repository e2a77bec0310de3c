// The states that generation adds to a model: its ports, and its caches.
#pragma once

#include "dialects/Graph/Graph.h"

#include "llvm/ADT/MapVector.h"

namespace partita::generation {

/// Which elements of a value are asked for. Each token picks its own place along these two
/// dimensions, of which a value may lack either. All other dimensions stay whole.
struct Demand {
  std::optional<unsigned> sample, position;

  auto operator<=>(const Demand &) const = default;
  [[nodiscard]] bool picks(unsigned dimension) const {
    return sample == dimension || position == dimension;
  }
  /// Of a list with an item for each dimension, those that stay whole.
  template <class List> [[nodiscard]] List keptOf(const List &all) const {
    List kept;
    for (const auto [dimension, item] : llvm::enumerate(all))
      if (!picks(dimension))
        kept.push_back(item);
    return kept;
  }
};

struct Cache {
  graph::StateOp state;
  /// How its value is asked for. With a position, it holds keys or values.
  Demand demand;
};

/// Rows fall into groups, which micro-batches and replicas split. So all of these have the shape
/// [groups, rows or tokens, ...].
class Caches {
public:
  /// Declares ports that take up to `width` tokens for each group. Unless the model trains, its
  /// other inputs become ports of generation too.
  Caches(mlir::SymbolTable &symbols, int64_t groups, int64_t rows, int64_t width);

  /// The cache of a value in one of the model's blocks, with a member for each instance.
  graph::StateOp of(mlir::Value value, Demand demand);
  /// Those that have been asked for in a block.
  [[nodiscard]] llvm::SmallVector<std::pair<mlir::Value, Cache>> in(mlir::func::FuncOp block) const;
  [[nodiscard]] bool hasAny(bool perPosition) const;

  graph::StateOp declarePort(graph::Role role, graph::StateKind kind, llvm::ArrayRef<int64_t> shape,
                             mlir::Type element);

  mlir::SymbolTable &symbols;
  const int64_t groups, rows;
  graph::StateOp tokens, positions, row;

private:
  llvm::MapVector<mlir::Value, Cache> caches;
};

} // namespace partita::generation
