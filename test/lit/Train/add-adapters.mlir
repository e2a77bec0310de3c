// RUN: partita-opt %s -add-adapters="weights=w rank=3 scale=2" | FileCheck %s --check-prefixes=CHECK,BESIDE
// RUN: partita-opt %s -sparsify="weights=w" -add-adapters="weights=w rank=3 scale=2" | FileCheck %s --check-prefixes=CHECK,MERGED
// RUN: partita-opt %s -add-adapters="weights=experts" | FileCheck %s --check-prefix=STACK

// Each matrix of a stack has its own factors.
// STACK: ["experts#lora_left"] : tensor<2x6x8xf32>
// STACK: ["experts#lora_right"] : tensor<2x8x4xf32>

// The factor that meets the activation is drawn, and the other starts at zero.
// CHECK: frozen @lora_scale ["#lora_scale"] : tensor<f32> {{.*}}initial = 2.0
// CHECK: weight @lora_left ["w#lora_left"] : tensor<8x3xf32> {{.*}}fan_in = 8
// CHECK: weight @lora_right ["w#lora_right"] : tensor<3x6xf32> {{.*}}fan_in = 3 : i64, initial = 0.0

// BESIDE: %[[FULL:.*]] = graph.contract {{.*}} -> tensor<2x6xf32>
// BESIDE: graph.contract {{.*}} (tensor<2x8xf32>, tensor<8x3xf32>) -> tensor<2x3xf32>
// BESIDE: %[[PATH:.*]] = graph.contract {{.*}} (tensor<2x3xf32>, tensor<3x6xf32>) -> tensor<2x6xf32>
// BESIDE: arith.addf %[[FULL]], %[[PATH]]

// A mask covers the adapter too, or merging would fill the zeros.
// MERGED: %[[W:.*]] = graph.load @w
// MERGED: %[[CHANGE:.*]] = graph.contract {{.*}} (tensor<8x3xf32>, tensor<3x6xf32>) -> tensor<8x6xf32>
// MERGED: %[[SUM:.*]] = arith.addf %[[W]], %[[CHANGE]]
// MERGED: arith.select %{{.*}}, %[[SUM]],
graph.state input @x : tensor<2x8xf32>
graph.state frozen @w : tensor<8x6xf32>
graph.state frozen @experts : tensor<2x6x4xf32>
graph.state output @y : tensor<2x4xf32>
graph.entry infer @infer body @model
func.func @model() {
  %x = graph.load @x : tensor<2x8xf32>
  %w = graph.load @w : tensor<8x6xf32>
  %h = graph.contract "ab,bc->ac" %x, %w : (tensor<2x8xf32>, tensor<8x6xf32>) -> tensor<2x6xf32>
  %experts = graph.load @experts : tensor<2x6x4xf32>
  %y = graph.contract "ab,abc->ac" %h, %experts : (tensor<2x6xf32>, tensor<2x6x4xf32>) -> tensor<2x4xf32>
  graph.store %y to @y : tensor<2x4xf32>
  return
}
