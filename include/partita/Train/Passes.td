include "mlir/Pass/PassBase.td"

class TrainPass<string name> : Pass<name, "mlir::ModuleOp"> {
  let dependentDialects = ["graph::GraphDialect"];
}

def AddLoss : TrainPass<"add-loss"> {
  let summary = "Replaces the model's outputs by a loss, which is a mean over the whole step";
  let description = [{
    The main entry then trains. Labels become an input. A loss that compares with a frozen model loads
    that one's output from the state `reference`, until the model is attached. With `updates`, each
    loss has a sum of its own, and `graph.turn` says what belongs to which.

    A second entry evaluates, and reports a batch's loss, the weight of that mean and, for a classifier, how many of
    its answers were right. `form-stages` leaves the counting of those out of training steps.
  }];
  let options = [
    Option<"loss", "loss", "Loss", "Loss::CrossEntropy", "The loss", "EnumValues<Loss>()">,
    Option<"output", "output", "std::string", "", "The output that is trained or holds the loss, if not the first">,
    Option<"scaled", "scaled", "bool", "false", "Whether gradients are scaled dynamically, as fp16 needs">,
    ListOption<"classWeights", "class-weights", "double", "How much each class counts">,
    Option<"labelSmoothing", "label-smoothing", "double", "0", "The share of each label that all classes get">,
    Option<"beta", "beta", "double", "0", "How closely `dpo` and `grpo` keep to the reference">,
    Option<"temperature", "temperature", "double", "1", "What `distill` and `contrastive` divide the logits by">,
    Option<"maskToken", "mask-token", "int64_t", "-1", "What `masked-lm` hides a token by">,
    ListOption<"specialTokens", "special-tokens", "int64_t", "Those that it never hides">,
    Option<"maskRatio", "mask-ratio", "double", "0.15", "The share of tokens that it asks for">,
    ListOption<"metrics", "metrics", "std::string", "The outputs whose means are logged">,
    ListOption<"updates", "updates", "std::string", "Each is OUTPUT=GLOB: a loss, and weights that it trains">,
    Option<"blankToken", "blank-token", "int64_t", "0", "The class that `ctc` takes for no token">];
}

def SplitLoss : TrainPass<"split-loss"> {
  let summary = "Finds what the loss needs of the whole batch, so that micro-batches can have it";
  let description = [{
    A sum over samples that the loss is linear in needs nothing: each micro-batch adds its term.
    Any other sum that follows from the inputs alone, such as the divisor of a masked mean, moves to
    the entry's `count`, which runs before the first micro-batch.

    What remains is the *head*: the ops that mix samples, such as a ratio of two sums or the logits of a
    contrastive loss, and all that follows them. Its operands are marked with `graph.across_samples`.
    A head that holds one of the model's layers is left unmarked, and rules micro-batches out.
  }];
}

def SurveyBatch : TrainPass<"survey-batch"> {
  let summary = "Adds an entry that collects the operands of the loss's head from all micro-batches";
  let description = [{
    This is gradient caching. The survey is a forward pass that keeps no activations. In the step that
    follows, each micro-batch finds the head's operands known, and takes back the cotangents of its own
    samples. Blocks must have been outlined.
  }];
}

def SplitUpdates : TrainPass<"split-updates"> {
  let summary = "Gives each of several updates an entry, which computes only its own loss";
  let description = [{ The weights of the other updates get no gradient there. Blocks must have been outlined. }];
}

def ChooseInitializers : TrainPass<"choose-initializers"> {
  let summary = "Records how each weight starts when a run draws its own, judging by its uses";
  let description = [{
    An operand of a product gets its `fan_in`, and a table a fan-in of 0. A scale or a
    variance gets the `initial` value 1. Any other vector, such as a bias, starts at 0.
  }];
}

def Sparsify : TrainPass<"sparsify"> {
  let summary = "Reads chosen weights through a 2:4 mask";
  let description = [{
    The mask is a state, which the runtime fills from the weights that a run starts from. It is
    saved with them, and no step changes it.
  }];
  let options = [ListOption<"weights", "weights", "std::string", "Globs of weight names">];
}

def Quantize : TrainPass<"quantize"> {
  let summary = "Rounds both operands of the chosen weights' products to 8 bits";
  let description = [{
    A weight is scaled by the abs-max of each output channel, and an activation by a state that
    `track-ranges` moves. The gradient passes straight through the select that ends each rounding.
  }];
  let options = [
    ListOption<"weights", "weights", "std::string", "Globs of weight names">,
    ListOption<"nodes", "nodes", "std::string", "The nodes that an export can quantise">];
}

def AddAdapters : TrainPass<"add-adapters"> {
  let summary = "Adds a trained product of low rank to chosen frozen weights";
  let description = [{
    `x W` becomes `x W + (x left) scale right`. A filter, or a weight that is masked or quantised,
    becomes `W + scale left right` before any of that. So this runs after `sparsify` and `quantize`.
    Each matrix of a stack of experts has factors of its own.
  }];
  let options = [
    ListOption<"weights", "weights", "std::string", "Globs of weight names">,
    Option<"rank", "rank", "int64_t", "8", "The size that the two factors share">,
    Option<"scale", "scale", "double", "1", "What their product is multiplied by">,
    Option<"dropout", "dropout", "double", "0", "The share of an adapter's input that training drops">];
}

def TrackRanges : TrainPass<"track-ranges"> {
  let summary = "Has the epilogue move each quantised activation's range towards the step's abs-max";
  let description = [{
    A step rounds by the range that earlier steps left, so that no micro-batch waits for another.
    Blocks must have been outlined.
  }];
}

def CountStrayIndices : TrainPass<"count-stray-indices"> {
  let summary = "Counts the computed indices that are out of range, so that the runtime can stop";
  let description = [{
    The importer passes indices that it cannot bound through a select marked `graph.index_check`.
    Each gets an accumulator, which is never finalized: every rank looks at its own share.
    Blocks must have been outlined.
  }];
}

def TapActivations : TrainPass<"tap-activations"> {
  let summary = "Stores the results of chosen nodes, for `summarize-activations`";
  let options = [ListOption<"nodes", "nodes", "std::string", "Globs of node names">];
}

def SummarizeActivations : TrainPass<"summarize-activations"> {
  let summary = "Turns each tapped activation into an output of four figures for each sample";
  let description = [{
    They are the mean, variance, minimum and maximum. The runtime combines the samples, so that no
    micro-batch or replica needs another. Factors must have been refined.
  }];
}

def LowerPrecision : TrainPass<"lower-precision"> {
  let summary = "Runs contractions and attention in a half type, and everything else in `f32`";
  let description = [{
    An embedding table that is not trained is read in that type too.
    Under `fp8` the half type is `bf16`, and each layer's matmul also gets `exec.fp8`, the types of
    its operands. `differentiate` hands that on, and `cast-to-fp8` carries it out on each rank's pieces.
  }];
  let options = [
    Option<"precision", "precision", "Precision", "Precision::Bf16", "The half type", [{llvm::cl::values(
      clEnumValN(Precision::Bf16, "bf16", ""), clEnumValN(Precision::Fp16, "fp16", ""),
      clEnumValN(Precision::Fp8, "fp8", ""))}]>,
    ListOption<"keep", "keep", "std::string", "Globs of node names that stay in f32">];
}

def EncodeWeights : TrainPass<"encode-weights"> {
  let summary = "Stores the frozen weights of matmuls in fewer bits, and expands each where it is used";
  let description = [{
    A weight becomes a state of codes and one of scales. Its blocks lie along the axis that the matmul
    sums over, in the weight's stored shape, so no plan changes them. The expansion is ordinary
    elementwise work: shardings pass through it, and the backward pass repeats it.

    ```mlir
    %w = graph.load @w : tensor<128x32xf32>
    // becomes
    %codes = graph.load @w.int8 : tensor<2x64x32xi8>
    %scales = graph.load @w.scales : tensor<2x32xf32>
    ...
    %w = graph.reshape %product : tensor<2x64x32xf32> -> tensor<128x32xf32>
    ```
  }];
  let options = [Option<"storage", "storage", "Storage", "Storage::Nf4", "How they are stored", "EnumValues<Storage>()">];
}

def Differentiate : TrainPass<"differentiate"> {
  let summary = "Gives each block a backward function, and the chain its backward calls";
  let description = [{
    The forward function returns its residuals after its own results. The backward function takes
    the cotangents of those results and then the residuals, and adds to each weight's gradient.

    ```mlir
    %y, %saved = graph.call forward @block[0](%x)
    %dx = graph.call backward @block.backward[0](%dy, %saved)
    ```
  }];
}

def Decompose : TrainPass<"decompose"> {
  let summary = "Spells softmax, norm, cross-entropy and logistic out as reductions and elementwise ops";
  let description = [{
    The composites exist for their derivatives. Their parts can be sharded along any factor, which
    gives a vocabulary-parallel loss, and fuse into one kernel again where they are not.
  }];
}

def AddOptimizer : TrainPass<"add-optimizer"> {
  let summary = "Writes the epilogue: gradient norm, clipping, loss scale, updates and metrics";
  let description = [{
    Each weight's update is a function. Muon's is three, of which the middle one takes a whole matrix
    and is marked `graph.whole`. A step whose loss or norm is not finite changes no state, and
    running statistics go back to what they were before it.
  }];
  let options = [
    Option<"optimizer", "optimizer", "std::string", "\"adamw\"", "The optimizer, as `partita --optimizer` takes it">,
    Option<"precision", "precision", "Precision", "Precision::Fp32", "The type of matmuls in an update", "EnumValues<Precision>()">,
    Option<"sync", "sync", "SyncMethod", "SyncMethod::Exact", "The method that will compress the momentum", "EnumValues<SyncMethod>()">,
    Option<"moments", "moments", "Storage", "Storage::Fp32", "How the moments of matrices are stored", "EnumValues<Storage>()">];
}

def CacheCasts : TrainPass<"cache-casts"> {
  let summary = "Stores weights in the half type that they are used in";
  let description = [{
    A weight that is updated gets a `copy` state, which the update rewrites. One that is not just
    changes its type.
  }];
}
