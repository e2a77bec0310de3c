// RUN: partita-opt %s -add-loss="loss=output output=masked" -split-loss | FileCheck %s -check-prefix=MASKED
// RUN: partita-opt %s -add-loss="loss=output output=ratio" -split-loss | FileCheck %s -check-prefix=RATIO
// RUN: partita-opt %s -add-loss="loss=output output=ratio" -split-loss -outline-blocks -survey-batch | FileCheck %s -check-prefix=SURVEY
// RUN: partita-opt %s -add-loss="loss=output output=masked updates=masked=w,ratio=v" -outline-blocks -split-updates | FileCheck %s -check-prefix=UPDATES

// The mask's sum follows from an input, and is known before the first micro-batch.
// MASKED-LABEL: func.func @model
// MASKED-NOT: across_samples
// MASKED: %[[TOTAL:.*]] = graph.load @total
// MASKED: arith.divf %{{.*}}, %[[TOTAL]]
// MASKED-LABEL: func.func private @add_to_total
// MASKED-NEXT: graph.load @mask

// Both of these sums depend on weights.
// RATIO: %[[ABOVE:.*]] = graph.across_samples
// RATIO: %[[BELOW:.*]] = graph.across_samples
// RATIO: arith.divf %[[ABOVE]], %[[BELOW]]

// SURVEY: graph.entry survey @survey body @model.survey epilogue @end_survey
// SURVEY-LABEL: func.func private @part(
// SURVEY: %[[KNOWN:.*]] = graph.load @surveyed :
// SURVEY-NEXT: graph.across_samples %{{.*}} known %[[KNOWN]]
// SURVEY-LABEL: func.func private @part.survey
// SURVEY-COUNT-2: graph.accumulate %{{.*}} to @surveyed
// SURVEY-NOT: @loss_sum

// UPDATES: graph.entry train @train body @model.update0
// UPDATES: graph.entry train @train.update1 body @model.update1
// UPDATES-LABEL: func.func private @part.update0
// UPDATES-NOT: graph.load @v
// UPDATES-LABEL: func.func private @part.update1
// UPDATES: %[[W:.*]] = graph.load @w
// UPDATES-NEXT: graph.stop_gradient %[[W]]

!rows = tensor<4xf32>
graph.entry infer @infer body @model
graph.state input @x : tensor<4x2xf32>
graph.state input @mask : !rows
graph.state weight @w : tensor<2xf32>
graph.state weight @v : tensor<2xf32>
graph.state output @masked : tensor<f32>
graph.state output @ratio : tensor<f32>
func.func @model() {
  %x = graph.load @x : tensor<4x2xf32>
  %mask = graph.load @mask : !rows
  %w = graph.load @w : tensor<2xf32>
  %v = graph.load @v : tensor<2xf32>
  %y = graph.contract "ab,b->a" %x, %w : (tensor<4x2xf32>, tensor<2xf32>) -> !rows
  %z = graph.contract "ab,b->a" %x, %v : (tensor<4x2xf32>, tensor<2xf32>) -> !rows
  %kept = arith.mulf %y, %mask : !rows
  %sum = graph.reduce add "a->" %kept : (!rows) -> tensor<f32>
  %count = graph.reduce add "a->" %mask : (!rows) -> tensor<f32>
  %other = graph.reduce add "a->" %z : (!rows) -> tensor<f32>
  %masked = arith.divf %sum, %count : tensor<f32>
  %ratio = arith.divf %sum, %other : tensor<f32>
  graph.store %masked to @masked : tensor<f32>
  graph.store %ratio to @ratio : tensor<f32>
  return
}
