// Which elements of each tensor can reach a result of the program.
#pragma once

#include "dialects/Graph/Builder.h"

namespace partita {

/// The elements at which a mask is true. Its dimension i is the tensor's `dimensions[i]`.
struct Rows {
  mlir::Value mask;
  graph::Shape dimensions;

  bool operator==(const Rows &) const = default;
};

/// A union of intersections of such sets. Any finite number will do for the other elements.
class Demand {
public:
  /// The empty one is the whole tensor.
  using Intersection = llvm::SmallVector<Rows, 2>;

  /// Of no element.
  Demand() = default;
  explicit Demand(Intersection only) : intersections{std::move(only)} {}
  static Demand whole() { return Demand(Intersection()); }

  [[nodiscard]] llvm::ArrayRef<Intersection> parts() const { return intersections; }
  [[nodiscard]] bool isWhole() const { return llvm::is_contained(intersections, Intersection()); }

  void add(const Demand &more);
  [[nodiscard]] Demand within(const Rows &rows) const;
  /// Replaces each set. Where `change` has none to give, the demand only grows.
  [[nodiscard]] Demand map(llvm::function_ref<std::optional<Rows>(Rows)> change) const;

private:
  void add(const Intersection &part);

  llvm::SmallVector<Intersection, 1> intersections;
};

/// Masks follow from the integer inputs alone, and what does so gets no demand. The masks that it
/// makes lie at the end of the function.
llvm::DenseMap<mlir::Value, Demand> findDemands(mlir::func::FuncOp function,
                                                const mlir::SymbolTable &symbols);

} // namespace partita
