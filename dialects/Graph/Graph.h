// The graph dialect's ops, and the questions that every phase asks of them.
#pragma once

#include "dialects/Graph/Annotation.h"
#include "dialects/Graph/Equation.h"
#include "dialects/Graph/FactorRule.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"
#include "partita/runtime/Encoding.h"

namespace partita::graph {
using runtime::EntryKind;
using runtime::Role;

/// The functions of an entry, in the order that they run. Once blocks are outlined, they hold only
/// calls and finalizes.
enum class EntryPart : uint8_t { Count, Prologue, Body, Epilogue };

template <class Enum> mlir::FailureOr<Enum> parseEnum(mlir::AsmParser &parser) {
  std::string name;
  if (parser.parseKeywordOrString(&name))
    return mlir::failure();
  if (const std::optional<Enum> value = runtime::enumNamed<Enum>(name))
    return *value;
  return mlir::LogicalResult(parser.emitError(parser.getCurrentLocation(), "unknown word ")
                             << name);
}

mlir::LogicalResult verifyEquation(mlir::Operation *op);
mlir::LogicalResult verifySequence(mlir::Operation *op);
mlir::LogicalResult verifyStateAccess(mlir::Operation *op, mlir::SymbolTableCollection &symbols);
} // namespace partita::graph

#include "dialects/Graph/GraphDialect.h.inc"
#include "dialects/Graph/GraphEnums.h.inc"
#include "dialects/Graph/GraphInterfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/Graph/GraphAttributes.h.inc"
#define GET_OP_CLASSES
#include "dialects/Graph/GraphOps.h.inc"

namespace partita::graph {

using Shape = llvm::SmallVector<int64_t, 6>;

namespace attr {
/// A function of the epilogue whose tensors no axis may split.
constexpr Annotation<GraphDialect::WholeAttrHelper, mlir::func::FuncOp> whole;
/// An op that the backward pass repeats.
constexpr Annotation<GraphDialect::RecomputedAttrHelper> recomputed;
/// A division that must not become a multiplication.
constexpr Annotation<GraphDialect::ExactAttrHelper, mlir::arith::DivFOp> exact;
/// A select whose whole cotangent goes to its last operand, whichever it chose.
constexpr Annotation<GraphDialect::StraightThroughAttrHelper, mlir::arith::SelectOp>
    straightThrough;
/// The sum of a weight, its first operand, and the product of its adapters.
constexpr Annotation<GraphDialect::AdaptedAttrHelper, mlir::arith::AddFOp> adapted;
/// On a select that passes on the computed indices which are within a dimension: its size.
constexpr Annotation<GraphDialect::IndexCheckAttrHelper, mlir::arith::SelectOp> indexCheck;
/// Where several updates take turns in a step: the one that an entry makes, that trains a weight,
/// or that a write belongs to.
constexpr Annotation<GraphDialect::TurnAttrHelper, EntryOp, StateOp, StoreOp, AccumulateOp> turn;
} // namespace attr

inline mlir::RankedTensorType typeOf(mlir::Value value) {
  return llvm::cast<mlir::RankedTensorType>(value.getType());
}
inline llvm::ArrayRef<int64_t> shapeOf(mlir::Value value) { return typeOf(value).getShape(); }
inline unsigned rankOf(mlir::Value value) { return typeOf(value).getRank(); }
inline mlir::Type elementTypeOf(mlir::Value value) { return typeOf(value).getElementType(); }
inline bool isFloat(mlir::Value value) { return llvm::isa<mlir::FloatType>(elementTypeOf(value)); }

/// The bytes of a scalar or a tensor in memory, where an `i1` takes one.
int64_t bytesOf(mlir::Type type);
Shape rowMajorStrides(llvm::ArrayRef<int64_t> shape);

/// The equation of a structured op.
inline const Equation &equationOf(mlir::Operation *op) {
  return llvm::cast<StructuredOp>(op).getEquation();
}
/// The size of a letter in a structured op's equation.
int64_t sizeOf(mlir::Operation *op, char letter);
/// The product of the sizes of several.
int64_t sizeAlong(mlir::Operation *op, llvm::StringRef letters);

inline bool isElementwise(mlir::Operation *op) {
  return op->hasTrait<mlir::OpTrait::Elementwise>();
}
/// Whether the op sums products of two of its operands.
inline bool isMatmul(mlir::Operation *op) {
  return llvm::isa<ContractOp, GroupedContractOp, GroupedContractGradientOp, ConvolutionOp>(op);
}
/// Whether the op is a library call whose work outgrows its operands.
inline bool isHeavy(mlir::Operation *op) {
  return isMatmul(op) || llvm::isa<AttentionOp, AttentionGradientOp>(op);
}
/// Whether the op only shows its operand's elements another way.
inline bool isView(mlir::Operation *op) { return llvm::isa<BroadcastOp, SliceOp, ReshapeOp>(op); }

/// Whether no row sees a key past its own position, whatever the data is.
bool isCausal(AttentionOp attention);

/// Whether its first dimension counts samples, so that micro-batches and replicas each have a part.
inline bool holdsSamples(StateOp state) {
  return llvm::is_contained({StateKind::Input, StateKind::Output, StateKind::Cache},
                            state.getKind());
}
/// Whether it holds what a model has learned, and the program never changes that.
bool isFixedWeight(StateOp state);
/// How many leading dimensions of an input or output count samples: none for a batch of one, and
/// two where a file's fixed batch is repeated.
unsigned sampleRankOf(StateOp port);
llvm::SmallVector<StateOp> statesOf(mlir::ModuleOp module, StateKind kind);
/// The accumulators that belong to a weight.
llvm::SmallVector<StateOp> gradientsOf(mlir::ModuleOp module);
/// The first state with that role, or null.
StateOp stateWith(mlir::Operation *module, Role role);
/// The module's first entry, or null.
EntryOp mainEntryOf(mlir::Operation *module);
/// The entries that one step runs, in order, at the longest length.
llvm::SmallVector<EntryOp> stepEntriesOf(mlir::Operation *module);
/// The body of the main entry, which there must be.
inline mlir::func::FuncOp bodyOf(const mlir::SymbolTable &symbols) {
  return mainEntryOf(symbols.getOp()).getFunction(EntryPart::Body, symbols);
}
inline StateOp stateOf(mlir::Operation *access, const mlir::SymbolTable &symbols) {
  return symbols.lookup<StateOp>(llvm::cast<StateAccessOp>(access).getStateAttr().getAttr());
}

/// The floats of a function that depend on a trained weight, or on one of `seeds`.
llvm::DenseSet<mlir::Value> trainedValues(mlir::func::FuncOp function,
                                          const mlir::SymbolTable &symbols,
                                          llvm::DenseSet<mlir::Value> seeds = {});

/// A value seen through the broadcast that made it, if any, in the letters that a user has for it.
struct Source {
  mlir::Value value;
  std::string letters;
};
Source sourceOf(mlir::Value value, llvm::StringRef letters);
/// The sizes of the `wanted` letters, where `letters` names the dimensions of `shape`.
Shape sizesOf(llvm::StringRef wanted, llvm::StringRef letters, llvm::ArrayRef<int64_t> shape);

/// The name of the model's node that a location stands for, if any.
llvm::StringRef nodeNameOf(mlir::Location location);

/// The number that fills a constant tensor.
std::optional<double> splatValue(mlir::Value value);

} // namespace partita::graph
