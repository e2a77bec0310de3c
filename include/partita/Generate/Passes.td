include "mlir/Pass/PassBase.td"

class GeneratePass<string name> : Pass<name, "mlir::ModuleOp"> {
  let dependentDialects = ["graph::GraphDialect"];
}

def DeriveGeneration : GeneratePass<"derive-generation"> {
  let summary = "Replaces a causal chain of blocks by entries that share caches";
  let description = [{
    The importer has given the roles `tokens` and `logits`. All other inputs are the *context*, such as an encoder's.

    The pass asks for the logits of single tokens, each at a row and a position of its own, and takes
    that question back through each op's factor rule. Positions, rotary angles and biases so come to
    be computed for just those tokens. Two things end the search:

    - The keys and values of a causal attention go to a cache, which the attention then reads.
    - What depends on the context alone, such as the keys of a cross-attention, is cached whole.

    Any other op that mixes positions is refused by name. `decode` takes one token for each row of
    the caches, and gives logits. `prefill` takes a run of tokens, and `encode` a context, for one
    row in each group. They compute only what the caches need. A group is one replica's micro-batch.
    A chain that trains stays, and shares its weights with them.

    ```mlir
    %k = graph.contract "bsh,hnd->bsnd" %x, %w
    %o, %l = graph.attention "bqnd,bknd,bkne,q->bqne,bnq" %q, %k, %v key_end %next
    ```
    becomes, in `decode`,
    ```mlir
    %k = graph.contract "grh,hnd->grnd" %x, %w
    graph.update %k to @keys at %rows, %positions
    %all = graph.load @keys
    %o, %l = graph.attention "grnd,grnkd,grnke,gr->grne,grn" %q, %all, %values key_end %next
    ```
  }];
  let options = [
    Option<"groups", "groups", "int64_t", "1", "Into how many groups the caches' rows fall">,
    Option<"rows", "rows", "int64_t", "1", "The rows of each">,
    ListOption<"prefillLengths", "prefill-lengths", "int64_t", "How many tokens each `prefill` takes. By default the target decides">];
}
