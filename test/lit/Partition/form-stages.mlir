// RUN: %decoder-step %residuals -assign-shardings="axis=micro size=8" %lower > %t
// RUN: partita-opt %t -form-stages="ranks=2 ends=2,4" | FileCheck %s
// RUN: not partita-opt %t -form-stages="ranks=2 ends=2,3" 2>&1 | FileCheck %s -check-prefix=SHORT

// A layer's gradients finalize as soon as the last micro-batch has been through it.
// CHECK-LABEL: func.func @stage1.backward()
// CHECK: graph.call backward @block.backward[1]
// CHECK-NEXT: graph.finalize @{{.*}}.grad[1] {last_micro_batch}

// Both ranks sum and update the tied table, but only the first counts it in the norm.
// CHECK-LABEL: func.func @rank0.epilogue()
// CHECK: graph.finalize @table.grad[0] {pipeline_ranks = array<i64: 0, 1>}
// CHECK: @measure.table
// CHECK: @update.table
// CHECK-LABEL: func.func @rank1.epilogue()
// CHECK: graph.finalize @table.grad[0] {pipeline_ranks = array<i64: 0, 1>}
// CHECK-NOT: @measure.table
// CHECK: @update.table

// The steady state is one row.
// CHECK: dist.schedule @train 0 [#dist.row<8 times @count>, {{.*}}#dist.row<{{[5-7]}} times {{[^>]*}}@stage0.backward,
// CHECK-NEXT: dist.schedule @train 1
// An evaluation has stages of its own, and neither a backward pass nor an update.
// CHECK: dist.schedule @evaluate 0 [#dist.row<8 times @count>,
// CHECK-NOT: {{backward|epilogue}}
// CHECK-SAME: @stage0.evaluate,
// CHECK-NOT: {{backward|epilogue}}
// CHECK: dist.schedule @evaluate 1

// Only its copy of the last block counts right answers.
// RUN: partita-opt %t -form-stages="ranks=2 ends=2,4" | FileCheck %s -check-prefix=COUNTS --implicit-check-not="to @eval_sum"
// COUNTS: func.func private @{{.*}}.evaluate(
// COUNTS-COUNT-3: graph.accumulate %{{.*}} to @eval_sum

// SHORT: the stages must end at rising positions up to 4
