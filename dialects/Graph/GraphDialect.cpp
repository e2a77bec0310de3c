// The generated definitions of the graph dialect, kept apart because they compile slowly.
#include "dialects/Graph/Graph.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/OpImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using partita::graph::Equation;

namespace {
FailureOr<Equation> parseEquation(AsmParser &parser) {
  std::string text;
  if (parser.parseString(&text))
    return failure();
  if (std::optional<Equation> equation = Equation::parse(text))
    return std::move(*equation);
  return LogicalResult(parser.emitError(parser.getCurrentLocation(), "malformed equation"));
}

ParseResult parseNames(OpAsmParser &parser, StringAttr &symbol, ArrayAttr &names) {
  if (parser.parseSymbolName(symbol))
    return failure();
  names = parser.getBuilder().getArrayAttr(symbol);
  const OptionalParseResult given = parser.parseOptionalAttribute(names);
  return given.has_value() ? *given : success();
}

void printNames(OpAsmPrinter &printer, Operation *, StringAttr symbol, ArrayAttr names) {
  printer.printSymbolName(symbol);
  if (names.getValue() != ArrayRef<Attribute>(symbol))
    printer << " " << names;
}
} // namespace

#include "dialects/Graph/GraphDialect.cpp.inc"
#include "dialects/Graph/GraphEnums.cpp.inc"
#include "dialects/Graph/GraphInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/Graph/GraphAttributes.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/Graph/GraphOps.cpp.inc"

namespace partita::graph {

void GraphDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/Graph/GraphAttributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/Graph/GraphOps.cpp.inc"
      >();
}

LogicalResult GraphDialect::verifyOperationAttribute(Operation *op, NamedAttribute given) {
  using namespace attr;
  return verifyAnnotation(op, given, whole, recomputed, exact, straightThrough, indexCheck, turn,
                          adapted);
}

mlir::Operation *GraphDialect::materializeConstant(mlir::OpBuilder &builder, mlir::Attribute value,
                                                   mlir::Type type, mlir::Location loc) {
  return mlir::arith::ConstantOp::materialize(builder, value, type, loc);
}

} // namespace partita::graph
