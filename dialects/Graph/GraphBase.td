// The graph dialect's types, enumerations and interfaces, which the other dialects also use.

#ifndef PARTITA_GRAPH_BASE
#define PARTITA_GRAPH_BASE

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let cppNamespace = "::partita::graph";
  let summary = "What a model computes";
  let description = [{
    A few ops on tensors of static shape. Elementwise work is upstream `arith` and `math`, with
    explicit broadcasts. Most other ops carry an equation in the style of einsum, which names a
    *factor* for each dimension. Shardings, local shapes and layouts all derive from it.
  }];
  let dependentDialects = ["mlir::arith::ArithDialect", "mlir::math::MathDialect", "mlir::func::FuncDialect"];
  let hasConstantMaterializer = 1;
  let hasCanonicalizer = 1;
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  // `Graph.h` says what each means, and which ops may have it.
  let discardableAttrs = (ins "mlir::UnitAttr":$whole, "mlir::UnitAttr":$recomputed, "mlir::UnitAttr":$exact,
                              "mlir::UnitAttr":$straight_through, "mlir::IntegerAttr":$index_check,
                              "mlir::IntegerAttr":$turn, "mlir::UnitAttr":$adapted);
}

// A C++ value as an attribute, which the ops that have it take and give unwrapped.
class Graph_ValueAttr<Dialect dialect, string name, string spelling, AttrOrTypeParameter value>
    : AttrDef<dialect, name> {
  let mnemonic = spelling;
  let parameters = (ins value:$value);
  let assemblyFormat = "`` $value";
  let returnType = value.cppAccessorType;
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = dialect.cppNamespace # "::" # name # "Attr::get($_builder.getContext(), $0)";
}

// An enumeration of `partita/runtime/Contract.h`, which the runtime has too.
class Graph_Shared<string name> : AttrParameter<"::partita::runtime::" # name, ""> {
  let parser = "graph::parseEnum<" # cppType # ">($_parser)";
  let printer = "$_printer.printKeywordOrString(runtime::enumName($_self))";
}

def Graph_EntryKindAttr : Graph_ValueAttr<Graph_Dialect, "EntryKind", "entry_kind", Graph_Shared<"EntryKind">> {
  let summary = "What an entry does: `infer`, `train`, `evaluate`, `survey`, `serve`, `decode`, `prefill` or `encode`";
}

def Graph_RoleAttr : Graph_ValueAttr<Graph_Dialect, "Role", "role", Graph_Shared<"Role">> {
  let summary = "What a state means to a pass or to the runtime, such as `learning_rate` or `loss_sum`";
}

def Graph_EncodingAttr : AttrDef<Graph_Dialect, "Encoding"> {
  let mnemonic = "encoding";
  let summary = "That a state holds the codes or the scales of a weight, in blocks along a stored axis";
  let parameters = (ins Graph_Shared<"Storage">:$format, "int":$axis, "int64_t":$block,
                        DefaultValuedParameter<"bool", "false">:$scales);
  let assemblyFormat = "`<` $format `along` $axis `by` $block (`scales` `=` $scales^)? `>`";
  let extraClassDeclaration = [{
    runtime::Encoding getValue() const { return {getFormat(), getAxis(), getBlock(), getScales()}; }
  }];
}

def Graph_EquationParameter : AttrParameter<"::partita::graph::Equation", "", "const ::partita::graph::Equation &"> {
  let parser = "parseEquation($_parser)";
  let printer = "$_printer.printString($_self.str())";
}

def Graph_EquationAttr : Graph_ValueAttr<Graph_Dialect, "Equation", "equation", Graph_EquationParameter> {
  let summary = "The factors of each operand and result, as in `ab,bc->ac`";
}

def Graph_Tensor : StaticShapeTensorOf<[I1, I8, I16, I32, I64, F16, BF16, F32, F64]>;
def Graph_FloatTensor : StaticShapeTensorOf<[F16, BF16, F32, F64]>;
def Graph_IndexTensor : StaticShapeTensorOf<[I64]>;
def Graph_IndexScalar : 0DTensorOf<[I64]>;

class Graph_Enum<string name, string summary, list<I32EnumAttrCase> cases> : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::partita::graph";
}

def Graph_Combiner : Graph_Enum<"Combiner", "how a reduction combines two elements", [
  I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Multiply", 1, "multiply">,
  I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">]>;

def Graph_StateKind : Graph_Enum<"StateKind", "who writes a state, and how long it lasts", [
  I32EnumAttrCase<"Weight", 0, "weight">,           // Trained.
  I32EnumAttrCase<"Frozen", 1, "frozen">,           // From the model's file, and never changed.
  I32EnumAttrCase<"Copy", 2, "copy">,               // A weight again, in the type that computes.
  I32EnumAttrCase<"Optimizer", 3, "optimizer">,     // Kept between steps and in checkpoints.
  I32EnumAttrCase<"Accumulator", 4, "accumulator">, // A sum over the step.
  I32EnumAttrCase<"Scratch", 5, "scratch">,         // Computed anew in each step.
  I32EnumAttrCase<"Stash", 6, "stash">,             // One copy for each micro-batch in flight.
  I32EnumAttrCase<"Input", 7, "input">,             // Samples first.
  I32EnumAttrCase<"Output", 8, "output">,           // Samples first.
  I32EnumAttrCase<"Setting", 9, "setting">,         // A scalar that the runtime writes.
  I32EnumAttrCase<"Metric", 10, "metric">,          // A scalar that the runtime reads.
  I32EnumAttrCase<"Statistic", 11, "statistic">,    // From the file, and moved by the forward pass.
  I32EnumAttrCase<"Cache", 12, "cache">]>;          // Kept between runs, with a row for each sequence.

def Graph_ConvolutionTensor : Graph_Enum<"ConvolutionTensor", "one of a convolution's three tensors", [
  I32EnumAttrCase<"Input", 0, "input">, I32EnumAttrCase<"Filter", 1, "filter">,
  I32EnumAttrCase<"Output", 2, "output">]>;

def Graph_WindowAttr : AttrDef<Graph_Dialect, "Window"> {
  let mnemonic = "window";
  let summary = "How a window slides over one to three spatial dimensions";
  let description = [{
    Along each, element j of the window at output position p lies at
    `p * stride + j * dilation - padding`, which may be outside the input.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$input, ArrayRefParameter<"int64_t">:$output,
                        ArrayRefParameter<"int64_t">:$size, ArrayRefParameter<"int64_t">:$stride,
                        ArrayRefParameter<"int64_t">:$dilation, ArrayRefParameter<"int64_t">:$padding);
  let assemblyFormat = [{ `<` $input `to` $output `size` $size `stride` $stride `dilation` $dilation
                          `padding` $padding `>` }];
  let genVerifyDecl = 1;
}

def Graph_CallKind : Graph_Enum<"CallKind", "which part of the work a call is", [
  I32EnumAttrCase<"Forward", 0, "forward">, I32EnumAttrCase<"Backward", 1, "backward">,
  I32EnumAttrCase<"Weights", 2, "weights">, // The weight gradients, where they are split off.
  I32EnumAttrCase<"Update", 3, "update">,   // The optimizer's own, which servers can take over.
  I32EnumAttrCase<"Step", 4, "step">]>;     // Anything else outside the model's chain.

class Graph_Interface<string name> : OpInterface<name> { let cppNamespace = "::partita::graph"; }

def Graph_Factored : Graph_Interface<"FactoredOp"> {
  let description = "An op that says how the dimensions of its operands and results correspond.";
  let methods = [InterfaceMethod<"", "::partita::graph::FactorRule", "getFactorRule">];
}

def Graph_Structured : Graph_Interface<"StructuredOp"> {
  let description = "An op whose factors are spelled in an equation.";
  let methods = [InterfaceMethod<"", "const ::partita::graph::Equation &", "getEquation">,
                 InterfaceMethod<"", "void", "setEquation", (ins "const ::partita::graph::Equation &":$equation)>];
  let verify = [{ return verifyEquation($_op); }];
}

def Graph_Sequence : Graph_Interface<"SequenceOp"> {
  let description = "An op whose elements are a function of an offset and strided coordinates.";
  let methods = [InterfaceMethod<"", "mlir::Value", "getOffset">,
                 InterfaceMethod<"", "llvm::ArrayRef<int64_t>", "getStrides">,
                 InterfaceMethod<"", "void", "setStrides", (ins "llvm::ArrayRef<int64_t>":$strides)>];
  let verify = [{ return verifySequence($_op); }];
}

def Graph_StateAccess : Graph_Interface<"StateAccessOp"> {
  let description = "An op that reads or writes a state.";
  let methods = [InterfaceMethod<"", "mlir::FlatSymbolRefAttr", "getStateAttr">,
                 InterfaceMethod<"", "void", "setStateAttr", (ins "mlir::FlatSymbolRefAttr":$state)>,
                 InterfaceMethod<"", "std::optional<uint64_t>", "getMember">];
}

#endif
