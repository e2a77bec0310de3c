include "mlir/Pass/PassBase.td"

class NormalizePass<string name> : Pass<name, "mlir::ModuleOp"> {
  let dependentDialects = ["graph::GraphDialect"];
}

def RefineFactors : NormalizePass<"refine-factors"> {
  let summary = "Gives every factor a dimension of its own, which removes reshapes and transposes";
  let description = [{
    Where a reshape cuts a dimension, the cut spreads to every dimension that shares its factor,
    weights included. So a fused QKV weight is seen to hold heads, and a sharding is no more than a
    choice of dimension. Dimensions of size 1 go, and transposes fold into equations.

    ```mlir
    %y = graph.contract "ab,bc->ac" %x, %w : (tensor<8x48xf32>, tensor<48x48xf32>) -> tensor<8x48xf32>
    %h = graph.reshape %y : tensor<8x48xf32> -> tensor<8x4x12xf32>
    ```
    becomes
    ```mlir
    %h = graph.contract "ab,bcd->acd" %x, %w : (tensor<8x48xf32>, tensor<48x4x12xf32>) -> tensor<8x4x12xf32>
    ```
  }];
}

def RepeatBatch : NormalizePass<"repeat-batch"> {
  let summary = "Runs a graph of fixed batch on a multiple of that batch";
  let description = [{
    Every value that depends on an input or on random numbers gets a new first dimension, which
    counts the copies. No constant of the graph changes. With `sides`, each copy reads inputs of its own.
  }];
  let options = [Option<"copies", "copies", "int64_t", "1", "How many times over">,
                 ListOption<"sides", "sides", "std::string", "For each copy, what its inputs' names begin with">];
}

def RaiseNorms : NormalizePass<"raise-norms"> {
  let summary = "Finds RMS norms, layer norms and guarded softmaxes that an exporter spelled out";
}

def RaiseAttention : NormalizePass<"raise-attention"> {
  let summary = "Turns contract, scale, mask, softmax, dropout and contract into `graph.attention`";
  let description = [{
    Each condition of a mask becomes a vector where it can: a bound on the key's position becomes
    `key_begin` or `key_end`, an equality of a row's and a key's number the segments, and padding a
    bias along the keys. A finite fill that may cover a whole row gives a second attention, which
    computes only such rows.
    Attention with a trained bias stays as it is, since the fused op gives that no gradient.
  }];
}

def RaiseExperts : NormalizePass<"raise-experts"> {
  let summary = "Turns a contraction with matrices gathered for each row into `graph.grouped_contract`";
}

def SpreadExperts : NormalizePass<"spread-experts"> {
  let summary = "Prepares a mixture of experts for expert parallelism";
  let description = [{
    It marks the dimension of each weight that counts experts, which only the axis `ep` then splits.
    Experts of fixed capacity are already a factor of their activations. Grouped contractions get
    one, of `groups` groups of experts: every group sees all rows and works on its own, and the groups
    are summed after the last contraction.
  }];
  let options = [Option<"groups", "groups", "int64_t", "2", "The size of the axis">];
}

def ZeroDeadRows : NormalizePass<"zero-dead-rows"> {
  let summary = "Zeroes the rows of a matmul's operand that cannot reach a result";
  let description = [{
    Such rows are padding, and for a head also the positions without a label. The pass proves which
    they are from the masks of the loss, of pooling and of attention, and no name counts. A CPU's
    matmuls skip rows of zeros, and the backward pass has zeros there by itself. A GPU's libraries
    take their sizes from the host, so there the pass does nothing.
  }];
}

def OutlineBlocks : NormalizePass<"outline-blocks"> {
  let summary = "Cuts the model into a chain of calls, with one function for each repeated block";
  let description = [{
    Repeats are found by structure and types, never by name. The weights of a block's instances
    become the members of one state. What blocks share and can compute for themselves, such as masks
    and rotary tables, is copied into each. A value that skips a layer of the chain is passed through.
  }];
  let options = [Option<"stages", "stages", "unsigned", "1", "How many pipeline stages the chain is for">];
}
