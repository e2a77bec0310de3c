include "mlir/Pass/PassBase.td"

class SchedulePass<string name> : Pass<name, "mlir::ModuleOp"> {
  let dependentDialects = ["exec::ExecDialect"];
}

def RepeatElementwise : SchedulePass<"repeat-elementwise"> {
  let summary = "Computes elementwise values again after a library call, if that reads fewer bytes";
  let description = [{
    The derivative of a GELU needs five of its intermediate values, and a contraction lies between
    the two. All five follow from the GELU's input, which is then all that is kept.

    Likewise a padded weight's gradient is computed from the masked operand that another product
    needs, and is not masked itself.
  }];
}

def SinkViews : SchedulePass<"sink-views"> {
  let summary = "Moves slices and concatenations out from between elementwise ops";
  let description = [{
    Either would end a kernel. A rotary embedding, `x * cos + concat(-x2, x1) * sin`, becomes one
    kernel that reads both halves of `x` and writes both halves of the result.
  }];
}

def DeferSums : SchedulePass<"defer-sums"> {
  let summary = "Moves sums across rows that only accumulate to just before the next library call";
  let description = [{
    The gradients of a norm's weights lie in the middle of its backward pass, and run the other way
    through memory. With them out of the way, the rest is one kernel.
  }];
}

def LegalizeLayouts : SchedulePass<"legalize-layouts"> {
  let summary = "Inserts `exec.copy` where a strided view will not do, and nowhere else";
  let description = [{
    Broadcasts, transposes, slices and most reshapes are only other strides on the same buffer.
    Library calls, transfers and function boundaries take some strides and not others. The pass also
    splits long reductions in two, so that all cores can share the first half.
  }];
}

def DuplicateProducers : SchedulePass<"duplicate-producers"> {
  let summary = "Computes an elementwise value in each kernel that needs it, where that beats storing it";
  let description = [{
    The target says how much arithmetic a byte of traffic is worth. A widened copy of a
    half-precision tensor, for one, is never stored.
  }];
}

def FormKernels : SchedulePass<"form-kernels"> {
  let summary = "Fuses elementwise ops, gathers and reductions into kernels, and lowers to buffers";
  let description = [{
    Each op joins the kernel of its first user if their loops agree, so a norm or a softmax becomes
    one pass over each row. Results are written straight to where they are wanted: a caller's
    buffer, a part of a concatenation, a state, or onto an accumulator.
  }];
}

def FuseEpilogues : SchedulePass<"fuse-epilogues"> {
  let summary = "On a GPU, has a product add its bias, and apply GELU or its gradient";
}

def CastToFp8 : SchedulePass<"cast-to-fp8"> {
  let summary = "Gives each matmul that has `exec.fp8` scaled fp8 operands, as cuBLASLt takes them";
  let description = [{
    Each operand is cast so that it lies along k, which zeros pad to a multiple of 16. Matmuls share
    the cast of a matrix, and one cast gives a gradient in both orders. A result whose rows are not
    whole vectors is computed in a temporary that has such rows.
  }];
}

def WriteInPlace : SchedulePass<"write-in-place"> {
  let summary = "Has a kernel overwrite the temporary that it computes a function's result from";
  let description = [{ The gradient of the logits thus takes their place. }];
}

def SelectImplementations : SchedulePass<"select-implementations"> {
  let summary = "On a GPU, gives each matmul, convolution and attention an implementation and a workspace";
  let description = [{
    It reads the module's `exec.target`. The runtime runs what is chosen here, or stops at its start.
  }];
}

def BatchKernels : SchedulePass<"batch-kernels"> {
  let summary = "On a GPU, marks adjacent calls whose kernels can be launched as one";
  let description = [{ The update of all weights is then one launch, and their gradients' norm two. }];
}

def StreamStates : SchedulePass<"stream-states"> {
  let summary = "Copies offloaded states in one call ahead of their use, and back behind it";
  let description = [{
    A block takes such states as arguments. Its caller copies them into temporaries while the call
    before runs, and copies those that it writes back while the call after does.
  }];
}

def OverlapTransfers : SchedulePass<"overlap-transfers"> {
  let summary = "Moves each wait to the first use of what it waits for, and fills gradient buckets";
  let options = [Option<"bucketBytes", "bucket-bytes", "int64_t", "0", "The size at which a bucket is sent">];
}

def PlanArena : SchedulePass<"plan-arena"> {
  let summary = "Gives every buffer an offset, and every pipeline rank an `exec.arena`";
  let description = [{
    Temporaries whose lifetimes do not overlap share bytes. Stashes of one size get as many copies
    between them as the schedule table ever has in flight.
  }];
}

def CheckOrder : SchedulePass<"check-order"> {
  let summary = "Proves that the schedule tables finish, even if no transfer is ever buffered";
  let description = [{
    The ranks of one stage run the same program, so their collectives always match. Between stages,
    the pass plays all tables with each start blocking until its partners have reached theirs.
  }];
}
