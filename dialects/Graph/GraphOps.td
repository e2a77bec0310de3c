// The graph dialect: what a model computes, on static whole-model shapes.

#ifndef PARTITA_GRAPH_OPS
#define PARTITA_GRAPH_OPS

include "dialects/Graph/GraphBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Graph_Op<string mnemonic, list<Trait> traits = []> : Op<Graph_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Entries and state
//===----------------------------------------------------------------------===//

def Graph_EntryOp : Graph_Op<"entry", [Symbol, HasParent<"mlir::ModuleOp">,
                                       DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "One thing that the runtime can ask of the program";
  let description = [{
    A module is a program: entries over shared states. They never run at once, so they also share
    their temporaries. The first is the main one, for which the program is planned.

    An entry runs `count` on each micro-batch, then `prologue`, then `body` on each micro-batch, and
    then `epilogue`. Entries may share these functions. `form-stages` replaces them by a
    `dist.schedule` for each pipeline rank. Entries of one kind differ in `length`, the most positions
    of a sequence that each takes.

    ```mlir
    graph.entry train @train body @model epilogue @update {optimizer = "adamw"}
    graph.entry evaluate @evaluate body @model epilogue @report
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Graph_EntryKindAttr:$kind,
                       OptionalAttr<FlatSymbolRefAttr>:$count, OptionalAttr<FlatSymbolRefAttr>:$prologue,
                       OptionalAttr<FlatSymbolRefAttr>:$body, OptionalAttr<FlatSymbolRefAttr>:$epilogue,
                       OptionalAttr<StrAttr>:$optimizer, OptionalAttr<I64Attr>:$length);
  let assemblyFormat = [{
    $kind $sym_name (`count` $count^)? (`prologue` $prologue^)? (`body` $body^)? (`epilogue` $epilogue^)? attr-dict
  }];
  let extraClassDeclaration = [{
    /// Null if the entry has no such part.
    mlir::func::FuncOp getFunction(EntryPart part, const mlir::SymbolTable &symbols);
    void setFunction(EntryPart part, mlir::func::FuncOp function);
  }];
}

def Graph_StateOp : Graph_Op<"state", [Symbol]> {
  let summary = "Tensors that outlive a function";
  let description = [{
    Weights, optimizer state, gradient sums, inputs and outputs are all states. The IR never holds
    their bytes. A state has one member for each of its `names` in files, which by default is its symbol. A
    repeated block uses the member of its instance, or shares a state that has only one.

    | Attribute | Meaning |
    |---|---|
    | `as` | Its role, by which passes and the runtime find it |
    | `shape` | The shape in files, where it differs from the type: the same elements in the same order |
    | `weight` | The weight that a gradient, a copy or optimizer state belongs to |
    | `initial`, `fan_in` | What fills it at the start, or else how many elements of a randomly initialised weight each result sums over, which is 0 for an embedding |
    | `experts` | The dimension of a weight that only the axis `ep` may split |
    | `is_added`, `group_stride` | That it is not in the model's file, and how far apart a mask's groups of four lie |
    | `hyperparameter` | Which of the optimizer's a setting holds |
    | `activation` | The shape of the inspected activation that an output summarises |
    | `is_penalty` | That an output is added to whichever loss is trained |
    | `fallback`, `non_negative`, `is_label` | What the runtime must know of an input |
    | `index_limit` | What an input's indices lie below, or those that an accumulator counts should have |
    | `per_position` | That a cache's last dimension but one counts positions |
    | `is_constant` | That it is part of the graph, like a table of angles, and was not learned |
    | `encoding` | What it holds of a frozen weight, whose name it has before a `#` |

    ```mlir
    graph.state weight @qkv ["h.0.qkv", "h.1.qkv"] : tensor<48x3x4x12xf32> {shape = array<i64: 48, 144>}
    graph.state setting @lr : tensor<f64> as learning_rate
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Graph_StateKind:$kind, StrArrayAttr:$names,
                       TypeAttrOf<Graph_Tensor>:$type, OptionalAttr<Graph_RoleAttr>:$role,
                       OptionalAttr<DenseI64ArrayAttr>:$shape, OptionalAttr<FlatSymbolRefAttr>:$weight,
                       OptionalAttr<F64Attr>:$initial, OptionalAttr<I64Attr>:$fan_in,
                       OptionalAttr<I64Attr>:$experts, UnitAttr:$is_added, OptionalAttr<I64Attr>:$group_stride,
                       OptionalAttr<I64Attr>:$hyperparameter, OptionalAttr<DenseI64ArrayAttr>:$activation,
                       UnitAttr:$is_penalty, OptionalAttr<StrAttr>:$fallback, UnitAttr:$non_negative,
                       UnitAttr:$is_label, OptionalAttr<I64Attr>:$index_limit, UnitAttr:$per_position,
                       UnitAttr:$is_constant, OptionalAttr<Graph_EncodingAttr>:$encoding);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "llvm::StringRef":$symbol, "StateKind":$kind,
                                 "mlir::ArrayAttr":$names, "mlir::RankedTensorType":$type)>];
  let assemblyFormat = "$kind custom<Names>($sym_name, $names) `:` $type (`as` $role^)? attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    mlir::RankedTensorType getTensorType() { return llvm::cast<mlir::RankedTensorType>(getType()); }
    llvm::ArrayRef<int64_t> getStoredShape() { return getShape().value_or(getTensorType().getShape()); }
    int64_t getMemberCount() { return getNames().size(); }
    llvm::StringRef getMemberName(int64_t member = 0) {
      return llvm::cast<mlir::StringAttr>(getNames()[member]);
    }
    /// The same, but for an encoded weight that of the weight.
    llvm::StringRef getWeightName(int64_t member = 0) {
      return getEncoding() ? getMemberName(member).rsplit('#').first : getMemberName(member);
    }
    /// The member that an access means within a call for `instance`, unless it names one.
    int64_t getMemberFor(int64_t instance, std::optional<uint64_t> named = {}) {
      return named.value_or(getMemberCount() == 1 ? 0 : instance);
    }
  }];
}

class Graph_AccessOp<string mnemonic>
    : Graph_Op<mnemonic, [Graph_StateAccess, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  // `member` names one member outright, where no instance picks it.
  dag access = (ins FlatSymbolRefAttr:$state, OptionalAttr<I64Attr>:$member);
  string accessFormat = "$state (`[` $member^ `]`)?";
  let extraClassDefinition = [{
    mlir::LogicalResult $cppClass::verifySymbolUses(mlir::SymbolTableCollection &symbols) {
      return verifyStateAccess(*this, symbols);
    }
  }];
}

def Graph_LoadOp : Graph_AccessOp<"load"> {
  let summary = "Reads a state";
  let arguments = access;
  let results = (outs Res<Graph_Tensor, "", [MemRead]>:$result);
  let assemblyFormat = accessFormat # " attr-dict `:` type($result)";
}

class Graph_WriteOp<string mnemonic> : Graph_AccessOp<mnemonic> {
  let arguments = !con((ins Graph_Tensor:$value), access);
  let assemblyFormat = "$value `to` " # accessFormat # " attr-dict `:` type($value)";
}

def Graph_StoreOp : Graph_WriteOp<"store"> { let summary = "Overwrites a state"; }

def Graph_AccumulateOp : Graph_WriteOp<"accumulate"> {
  let summary = "Adds to an accumulator, which starts each step at zero";
  let description = [{ This is the only way for a sum over samples to leave a micro-batch. }];
}

def Graph_UpdateOp : Graph_Op<"update", [Graph_StateAccess, DeclareOpInterfaceMethods<SymbolUserOpInterface>,
                                         DeclareOpInterfaceMethods<Graph_Factored>]> {
  let summary = "Overwrites some rows of a cache, or one position in each";
  let description = [{
    `cache[g, rows[g, t], ..., positions[g, t], :] = value[g, t, ..., :]`, where g counts groups of rows.
    A negative row writes nothing. Only a cache that is `per_position` takes positions.

    ```mlir
    graph.update %k to @keys at %rows, %positions : tensor<1x8x4x64xf32>, tensor<1x8xi64>, tensor<1x8xi64>
    ```
  }];
  let arguments = (ins Graph_Tensor:$value, Graph_IndexTensor:$rows, Optional<Graph_IndexTensor>:$positions,
                       FlatSymbolRefAttr:$state, OptionalAttr<I64Attr>:$member);
  let assemblyFormat = [{
    $value `to` $state (`[` $member^ `]`)? `at` $rows (`,` $positions^)? attr-dict `:` type(operands)
  }];
}

def Graph_FinalizeOp : Graph_AccessOp<"finalize"> {
  let summary = "Closes an accumulator's sum for the step, so that it can be loaded";
  let description = [{
    The sum also spans `pipeline_ranks`, if given. Within the backward pass, only the
    `last_micro_batch` carries it out.
  }];
  let arguments = !con(access, (ins OptionalAttr<DenseI64ArrayAttr>:$pipeline_ranks, UnitAttr:$last_micro_batch));
  let assemblyFormat = accessFormat # " attr-dict";
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

def Graph_CallOp : Graph_Op<"call", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs one instance of a block";
  let description = [{
    The instance picks the member of every state that the callee uses, so a block is compiled
    once however many layers it stands for. Within the model's chain, `layer` is the position that a
    forward call and its backward calls share.

    ```mlir
    %1 = graph.call forward @block[3](%0) : (tensor<8x16x48xf32>) -> tensor<8x16x48xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, I64Attr:$instance, Variadic<Graph_Tensor>:$arguments,
                       Graph_CallKind:$kind,
                       DefaultValuedOptionalAttr<I64Attr, "0">:$layer);
  let results = (outs Variadic<Graph_Tensor>:$results);
  let assemblyFormat =
      [{ $kind $callee `[` $instance `]` `` `(` $arguments `)` attr-dict `:`
         functional-type($arguments, $results) }];
}

def Graph_PerInstanceOp : Graph_Op<"per_instance", [Pure]> {
  let summary = "A number that differs between the instances of a block";
  let arguments = (ins DenseI64ArrayAttr:$values);
  let results = (outs Graph_IndexScalar:$result);
  let assemblyFormat = "$values attr-dict `:` type($result)";
}

//===----------------------------------------------------------------------===//
// Generators and elementwise work that arith and math lack
//===----------------------------------------------------------------------===//

class Graph_SequenceOp<string mnemonic, Type element> : Graph_Op<mnemonic, [Pure, Graph_Sequence]> {
  let arguments = (ins Graph_IndexScalar:$offset, DenseI64ArrayAttr:$strides);
  let results = (outs StaticShapeTensorOf<[element]>:$result);
  let assemblyFormat = "$offset `by` $strides attr-dict `:` type($offset) `->` type($result)";
}

def Graph_IotaOp : Graph_SequenceOp<"iota", I64> {
  let summary = "The offset plus each coordinate times its stride";
}

def Graph_RandomOp : Graph_SequenceOp<"random", F32> {
  let summary = "Uniform numbers in [0, 1): a hash of what `graph.iota` would give";
}

def Graph_LogisticOp : Graph_Op<"logistic", [Pure, Elementwise, SameOperandsAndResultType]> {
  let summary = "1 / (1 + exp(-x)), whose derivative stays finite where exp overflows";
  let arguments = (ins Graph_FloatTensor:$input);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def Graph_Nf4Op : Graph_Op<"nf4", [Pure, Elementwise]> {
  let summary = "The level of QLoRA's NormalFloat that the low four bits name. Kernels take it as it is";
  let arguments = (ins AnyTypeOf<[I8, StaticShapeTensorOf<[I8]>]>:$code);
  let results = (outs AnyTypeOf<[F32, StaticShapeTensorOf<[F32]>]>:$result);
  let assemblyFormat = "$code attr-dict `:` type($code) `->` type($result)";
}

def Graph_StopGradientOp : Graph_Op<"stop_gradient", [Pure, Elementwise, SameOperandsAndResultType]> {
  let summary = "Its operand, with no derivative. It lasts until `differentiate`";
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def Graph_AcrossSamplesOp : Graph_Op<"across_samples", [Pure, Elementwise, SameOperandsAndResultType]> {
  let summary = "Its operand, for users that need it of all samples at once. It lasts until `differentiate`";
  let description = [{
    A micro-batch has only its own share of the operand. If a survey has made the whole `known`, the
    op takes its value from there, and still hands its cotangent to the operand.
  }];
  let arguments = (ins Graph_Tensor:$input, Optional<Graph_Tensor>:$known);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input (`known` $known^)? attr-dict `:` type($result)";
}

def Graph_MomentumOp : Graph_Op<"momentum", [Pure, Elementwise, SameOperandsAndResultType]> {
  let summary = "An update's new momentum: as it is stored, and as it moves the weight";
  let description = [{ Both are the operand, until a pass that compresses momentum puts its own in their place. }];
  let arguments = (ins Graph_FloatTensor:$input);
  let results = (outs Graph_FloatTensor:$stored, Graph_FloatTensor:$applied);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Graph_ReshapeOp : Graph_Op<"reshape", [Pure, SameOperandsAndResultElementType,
    DeclareOpInterfaceMethods<Graph_Factored>]> {
  let summary = "The same elements in the same order, in another shape";
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

//===----------------------------------------------------------------------===//
// Structured ops, whose equation names a factor for every dimension
//===----------------------------------------------------------------------===//

class Graph_StructuredOp<string mnemonic, dag operands, list<Trait> traits = []>
    : Graph_Op<mnemonic, !listconcat(traits, [Pure, DeclareOpInterfaceMethods<Graph_Factored>,
                                              Graph_Structured])> {
  let arguments = !con((ins Graph_EquationAttr:$equation), operands);
  let results = (outs Graph_Tensor:$result);
  string signature = "operands attr-dict `:` functional-type(operands, results)";
  let assemblyFormat = "$equation " # signature;
  let hasVerifier = 1;
}

def Graph_ContractOp : Graph_StructuredOp<"contract",
    (ins Graph_FloatTensor:$lhs, Graph_FloatTensor:$rhs)> {
  let summary = "Sums products over the factors that the result lacks";
  let description = [{
    Every factor is in at least two of the three tensors. Half operands may give an `f32` result.

    ```mlir
    %y = graph.contract "bsh,hf->bsf" %x, %w : (tensor<8x16x48xf32>, tensor<48x192xf32>) -> tensor<8x16x192xf32>
    ```
  }];
}

def Graph_GroupedContractOp : Graph_StructuredOp<"grouped_contract",
    (ins Graph_FloatTensor:$rows, Graph_IndexTensor:$indices, Graph_FloatTensor:$table)> {
  let summary = "Multiplies each row by the matrix that its index picks, as in `th,t,ehf->tf`";
  let description = [{
    It equals a `graph.gather` of the table and a `graph.contract`, without a copy of a matrix for
    each row. An index outside the table gives zeros, so the table can be split.
  }];
}

def Graph_GroupedContractGradientOp : Graph_StructuredOp<"grouped_contract_gradient",
    (ins Graph_FloatTensor:$rows, Graph_IndexTensor:$indices, Graph_FloatTensor:$output_gradient)> {
  let summary = "The derivative of `graph.grouped_contract` by its table, as in `th,t,tf->ehf`";
}

def Graph_ConvolutionOp : Graph_StructuredOp<"convolution",
    (ins Graph_ConvolutionTensor:$computes, Graph_FloatTensor:$first, Graph_FloatTensor:$second,
         Graph_WindowAttr:$window), [SameOperandsAndResultElementType]> {
  let summary = "Computes one of a convolution's input, filter and output from the other two";
  let description = [{
    The operands are in that order. Computing the input is a transposed convolution, so the op is its
    own derivative. Each letter after the bar belongs to one tensor, and in that order they count
    its positions. All other letters are as in a contraction, and one in all three tensors counts groups.

    ```mlir
    %y = graph.convolution output "nhwc,ocrs->npqo|hwrspq" %x, %w
        {window = #graph.window<8, 8 to 4, 4 size 3, 3 stride 2, 2 dilation 1, 1 padding 1, 1>} : ...
    ```
  }];
  let assemblyFormat = "$computes $equation " # signature;
}

def Graph_PoolOp : Graph_StructuredOp<"pool",
    (ins Graph_Combiner:$combiner, Graph_FloatTensor:$input, Graph_WindowAttr:$window),
    [SameOperandsAndResultElementType]> {
  let summary = "The sum or the maximum of each window, as in `nhwc->npqc|hwpq`";
  let description = [{ The letters after the bar count positions, as for a convolution. }];
  let assemblyFormat = "$combiner $equation " # signature;
}

def Graph_PoolGradientOp : Graph_StructuredOp<"pool_gradient",
    (ins Graph_Combiner:$combiner, Graph_FloatTensor:$output_gradient,
         Variadic<Graph_FloatTensor>:$forward, Graph_WindowAttr:$window),
    [SameOperandsAndResultElementType]> {
  let summary = "The derivative of `graph.pool`";
  let description = [{ For a maximum, `forward` is its input and output. The first of equal maxima wins. }];
  let assemblyFormat = "$combiner $equation " # signature;
}

def Graph_ReduceOp : Graph_StructuredOp<"reduce", 
    (ins Graph_Combiner:$combiner, Graph_Tensor:$input, UnitAttr:$whole_batch), [SameOperandsAndResultElementType]> {
  let summary = "Combines elements over the factors that the result lacks";
  let description = [{ One over the `whole_batch` also spans the copies of a fixed batch. }];
  let assemblyFormat = "$combiner $equation $input attr-dict `:` functional-type(operands, results)";
  let hasFolder = 1;
}

def Graph_BroadcastOp : Graph_StructuredOp<"broadcast", (ins Graph_Tensor:$input),
    [SameOperandsAndResultElementType]> {
  let summary = "Repeats along the factors that the operand lacks, and reorders the rest";
  let description = [{ With no new factor, as in `"ab->ba"`, it is a transpose. }];
  let hasFolder = 1;
}

def Graph_SliceOp : Graph_StructuredOp<"slice", (ins Graph_Tensor:$input, I64Attr:$start,
    DefaultValuedOptionalAttr<I64Attr, "1">:$step), [SameOperandsAndResultElementType]> {
  let summary = "Takes evenly spaced elements along the one factor that the result lacks";
  let description = [{ `"ab->ac"` takes a run of them, and `"ab->a"` only the one at `start`. }];
  let assemblyFormat = "$equation $input `from` $start attr-dict `:` functional-type(operands, results)";
  let hasFolder = 1;
}

def Graph_ConcatOp : Graph_StructuredOp<"concat", (ins Variadic<Graph_Tensor>:$inputs),
    [SameOperandsAndResultElementType]> {
  let summary = "Joins tensors along the one factor that only the result has";
  let description = [{ An operand with no factor of its own, as in `"a,ab->ac"`, adds one element. }];
}

def Graph_GatherOp : Graph_StructuredOp<"gather", (ins Graph_Tensor:$table, Graph_IndexTensor:$indices)> {
  let summary = "Looks elements up along the one factor of the table that the result lacks";
  let description = [{
    An embedding is `"vh,bs->bsh"`, and `"bv,b->b"` picks one element of each row. An index outside
    the table, also a negative one, gives zero. That makes the op linear in pieces of the table, so
    that a vocabulary can be split.
  }];
}

def Graph_ScatterOp : Graph_StructuredOp<"scatter", (ins Graph_FloatTensor:$updates, Graph_IndexTensor:$indices)> {
  let summary = "The transpose of `graph.gather`: adds updates into a table of zeros";
}

def Graph_ScanOp : Graph_StructuredOp<"scan", (ins Graph_Tensor:$input, UnitAttr:$reverse),
    [SameOperandsAndResultElementType]> {
  let summary = "Running sums along the factor after the bar, as in `ab->ab|b`";
}

def Graph_SoftmaxOp : Graph_StructuredOp<"softmax", (ins Graph_FloatTensor:$input, UnitAttr:$guarded)> {
  let summary = "Softmax over the factors after the bar, as in `ab->ab|b`";
  let description = [{ If `guarded`, a row that is all -inf gives zeros in place of NaN. }];
}

def Graph_NormOp : Graph_StructuredOp<"norm", (ins Graph_FloatTensor:$input, F64Attr:$epsilon,
    UnitAttr:$centered)> {
  let summary = "Scales to unit mean square over the factors after the bar, as in `ab->ab,a|b`";
  let description = [{ If `centered`, the mean is subtracted first. `factor` is what it scaled by. }];
  let results = (outs Graph_FloatTensor:$result, Graph_FloatTensor:$factor);
}

def Graph_CrossEntropyOp : Graph_StructuredOp<"cross_entropy",
    (ins Graph_FloatTensor:$logits, Graph_IndexTensor:$labels)> {
  let summary = "The negative log-probability of each label, as in `bv,b->b,b`";
  let results = (outs Graph_FloatTensor:$result, Graph_FloatTensor:$log_sum_exp);
}

class Graph_AttentionBase<string mnemonic, dag extra> : Graph_StructuredOp<mnemonic,
    !con((ins Graph_FloatTensor:$query, Graph_FloatTensor:$key, Graph_FloatTensor:$value), extra,
         (ins Optional<Graph_IndexTensor>:$key_end, Optional<Graph_FloatTensor>:$bias,
              Optional<Graph_IndexTensor>:$draws, Optional<Graph_IndexTensor>:$key_begin,
              Optional<Graph_IndexTensor>:$row_segment, Optional<Graph_IndexTensor>:$key_segment,
              F64Attr:$scale,
              DefaultValuedOptionalAttr<F64Attr, "0.0">:$dropout, OptionalAttr<F64Attr>:$soft_cap)),
     [AttrSizedOperandSegments]> {
  string options = [{ (`key_end` $key_end^)? (`bias` $bias^)? (`draws` $draws^)?
                      (`key_begin` $key_begin^)? (`segments` $row_segment^ `,` $key_segment)?
                      attr-dict `:` functional-type(operands, results) }];
}

def Graph_AttentionOp : Graph_AttentionBase<"attention", (ins)> {
  let summary = "dropout(softmax(scale * query key + bias)) value, without the scores in memory";
  let description = [{
    Factors that the query has and the key lacks are rows: positions and, under grouped-query
    attention, the heads of a group. A row sees the keys from its `key_begin` and below its `key_end`
    whose segment equals its own. So causal, sliding and packing masks are vectors, which are sharded
    like any other. `draws` holds each row's first random counter. A row that sees no key gives zeros.
    With a `soft_cap` c, each scaled product x becomes c tanh(x / c) before the bias is added.

    ```mlir
    %o, %l = graph.attention "bqhd,bkhd,bkhe,q->bqhe,bqh" %q, %k, %v key_end %e {scale = 0.125} : ...
    ```
  }];
  let results = (outs Graph_FloatTensor:$result, Graph_FloatTensor:$log_sum_exp);
  let assemblyFormat = "$equation $query `,` $key `,` $value" # options;
}

def Graph_AttentionGradientOp : Graph_AttentionBase<"attention_gradient",
    (ins Graph_FloatTensor:$output, Graph_FloatTensor:$log_sum_exp, Graph_FloatTensor:$output_gradient)> {
  let summary = "The derivative of `graph.attention`";
  let description = [{ A trained bias has a gradient for each score, which remains to be summed. }];
  let results = (outs Graph_FloatTensor:$query_gradient, Graph_FloatTensor:$key_gradient,
                      Graph_FloatTensor:$value_gradient, Optional<Graph_FloatTensor>:$bias_gradient);
  let assemblyFormat =
      "$equation $query `,` $key `,` $value `,` $output `,` $log_sum_exp `,` $output_gradient" # options;
}

#endif
