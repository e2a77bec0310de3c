// RUN: %classifier -add-loss=loss=cross-entropy -split-loss | FileCheck %s
// RUN: %classifier -add-loss="loss=mse scaled=true" | FileCheck %s -check-prefix=SCALED
// RUN: not %classifier -add-loss="loss=output output=z" 2>&1 | FileCheck %s -check-prefix=ABSENT
// RUN: not %classifier -add-loss=loss=causal-lm 2>&1 | FileCheck %s -check-prefix=SHAPE

// The mean is over the labels that the whole step counts.
// CHECK-NOT: graph.state output
// CHECK: graph.state input @labels : tensor<8xi64> {index_limit = 3 : i64, is_label
// CHECK-LABEL: func.func @model
// CHECK: graph.cross_entropy "ab,a->a,a"
// CHECK: graph.load @total
// CHECK-NOT: across_samples
// CHECK: graph.accumulate %{{.*}} to @loss_sum
// CHECK-LABEL: func.func @evaluation
// CHECK-NEXT: graph.finalize @loss_sum
// CHECK-NEXT: graph.finalize @eval_sum
// CHECK-NEXT: graph.finalize @eval_sum_0
// CHECK-NEXT: graph.finalize @eval_sum_1
// CHECK-NEXT: graph.call step @report_evaluation
// CHECK-LABEL: func.func @count
// CHECK-NEXT: graph.call step @add_to_total
// CHECK-LABEL: func.func @prologue
// CHECK-NEXT: graph.finalize @total

// RUN: not %classifier -add-loss="loss=cross-entropy class-weights=1,2" 2>&1 | FileCheck %s -check-prefix=CLASSES
// CLASSES: has 3 classes, and --class-weights gives 2

// SCALED: graph.state optimizer @loss_scale : tensor<f32> as loss_scale {initial = 3.276800e+04

// ABSENT: the model has no output 'z'
// ABSENT: its outputs are: y

// SHAPE: the output 'y' of shape [8, 3] is not batch x positions x vocabulary
