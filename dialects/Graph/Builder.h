// Builds graph ops the way one writes array code. Results are folded where that is free.
#pragma once

#include "dialects/Graph/Graph.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace partita::graph {

class Builder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Value = mlir::Value;
  using Sizes = llvm::ArrayRef<int64_t>;

  /// Inserts before `op`, at its location.
  static Builder before(mlir::Operation *op) { return {op->getLoc(), op}; }
  static Builder atEnd(mlir::func::FuncOp function) {
    return {function.getLoc(), function.front().getTerminator()};
  }
  static Builder after(Value value);

  /// Adds a state to the module, with `symbol` made unique.
  static StateOp declare(mlir::SymbolTable &symbols, mlir::Location location,
                         llvm::StringRef symbol, StateKind kind, mlir::RankedTensorType type,
                         mlir::ArrayAttr names = {});
  /// Adds a state that accompanies a weight, such as a moment, and is named after it.
  static StateOp declareFor(mlir::SymbolTable &symbols, StateOp weight, llvm::StringRef suffix,
                            StateKind kind, mlir::RankedTensorType type);
  /// Adds a scalar state that is named after its role.
  StateOp declare(mlir::SymbolTable &symbols, Role role, StateKind kind, mlir::Type elementType);
  Value load(StateOp state);
  void store(Value value, StateOp state);
  void accumulate(Value value, StateOp state);
  void finalize(StateOp state, int64_t member = 0);
  /// Calls a function that takes and returns nothing.
  void call(mlir::func::FuncOp function, int64_t instance = 0, CallKind kind = CallKind::Step);
  /// Loads a scalar that the runtime writes, declaring it at first use.
  Value setting(mlir::SymbolTable &symbols, Role role);

  Value splat(mlir::RankedTensorType type, double value);
  Value splatLike(Value like, double value) { return splat(typeOf(like), value); }
  /// An `i64` tensor filled with `value`.
  Value index(int64_t value, Sizes shape = {});
  /// The `i64` coordinate along one dimension of `shape`, plus an optional scalar offset.
  Value iota(Sizes shape, unsigned dimension = 0, Value offset = {});
  /// Fresh `f32` uniform numbers for each step. No two calls in a model may share a `site`.
  Value random(mlir::SymbolTable &symbols, Sizes shape, int64_t site);
  /// While training, zeroes a share `ratio` of the elements, and scales the rest up to match.
  Value dropout(mlir::SymbolTable &symbols, Value input, double ratio, int64_t site);
  /// An `i1` scalar, which is false while a training program evaluates.
  Value isTraining(mlir::SymbolTable &symbols);

  /// Dimension i of `input` becomes dimension `dimensions[i]` of `shape`.
  Value broadcast(Value input, Sizes shape, Sizes dimensions);
  /// The same, by letters: from "b" to "ab" repeats along the first dimension of `shape`.
  Value broadcast(Value input, llvm::StringRef from, llvm::StringRef to, Sizes shape);
  /// Broadcasts by NumPy's rules, which the caller has checked.
  Value broadcastTo(Value input, Sizes shape);
  /// Dimension i of the result is dimension `permutation[i]` of `input`.
  Value transpose(Value input, Sizes permutation);
  Value transpose(Value input, llvm::StringRef from, llvm::StringRef to);
  Value reshape(Value input, Sizes shape);
  /// `size` elements from `start`, `step` apart; `step` may be negative.
  Value slice(Value input, unsigned dimension, int64_t start, int64_t size, int64_t step = 1);
  /// One element along a dimension, which the result lacks.
  Value take(Value input, unsigned dimension, int64_t position);
  Value concat(mlir::ValueRange inputs, unsigned dimension);
  /// Joins tensors of one type along a new first dimension.
  Value stack(mlir::ValueRange inputs);
  /// Appends zeros along a dimension until it has `size` elements.
  Value pad(Value input, unsigned dimension, int64_t size);

  /// The result lacks the reduced dimensions.
  Value reduce(Combiner combiner, Value input, Sizes dimensions);
  Value reduce(Combiner combiner, Value input, llvm::StringRef from, llvm::StringRef to);
  Value sumAll(Value input);
  Value contract(const Equation &equation, Value lhs, Value rhs);
  Value gather(const Equation &equation, Value table, Value indices);
  /// NumPy's `take`: the dimensions of `indices` replace one dimension of `table`.
  Value gather(Value table, Value indices, unsigned dimension);
  Value scan(Value input, unsigned dimension, bool reverse);
  Value softmax(Value input, Sizes dimensions, bool guarded = false);
  Value norm(Value input, Sizes dimensions, double epsilon, bool centered);

  /// Elementwise ops take floats or signed integers. Operands have one shape, or one is a scalar.
  Value add(Value a, Value b);
  Value subtract(Value a, Value b);
  Value multiply(Value a, Value b);
  Value divide(Value a, Value b);
  Value maximum(Value a, Value b);
  Value minimum(Value a, Value b);
  Value negate(Value a);
  Value add(Value a, double b) { return add(a, splatLike(a, b)); }
  Value subtract(double a, Value b) { return subtract(splatLike(b, a), b); }
  Value multiply(Value a, double b) { return multiply(a, splatLike(a, b)); }
  Value divide(double a, Value b) { return divide(splatLike(b, a), b); }

  enum class Relation : uint8_t { Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual };
  Value compare(Relation relation, Value a, Value b);
  Value compare(Relation relation, Value a, double b) {
    return compare(relation, a, splatLike(a, b));
  }
  Value select(Value condition, Value a, Value b);
  /// `a` where the condition holds, else `otherwise`.
  Value select(Value condition, Value a, double otherwise) {
    return select(condition, a, splatLike(a, otherwise));
  }
  /// Converts as C does, except that any non-zero value is a true `i1`.
  Value cast(Value input, mlir::Type elementType);

  /// Any `arith` or `math` op whose result type follows from its operands.
  template <class Op, class... Operands> Value apply(Operands... operands) {
    return createOrFold<Op>(operands...);
  }

private:
  template <class FloatOp, class IntegerOp> Value binary(Value a, Value b);
};

} // namespace partita::graph

namespace partita {
// Hides mlir::Builder from files that use both namespaces.
using graph::Builder; // NOLINT(misc-unused-using-decls)
} // namespace partita
