// RUN: partita-opt %s -encode-weights="storage=nf4" | FileCheck %s

// Blocks of 64 lie along the contracted axis, with two codes in a byte and one scale.
// CHECK-DAG: frozen @w.nf4 ["w#nf4"] : tensor<6x2x32xi8>
// CHECK-DAG: frozen @w.scales ["w#scales"] : tensor<6x2xf32>
// CHECK-NOT: frozen @w :
// CHECK: graph.nf4
// CHECK: %[[W:.*]] = {{.*}}reshape {{.*}} tensor<6x128xf32>
// CHECK: graph.contract "ab,cb->ac" %{{.*}}, %[[W]]
graph.state input @x : tensor<2x128xf32>
graph.state frozen @w : tensor<6x128xf32>
graph.state output @y : tensor<2x6xf32>
graph.entry infer @infer body @model
func.func @model() {
  %x = graph.load @x : tensor<2x128xf32>
  %w = graph.load @w : tensor<6x128xf32>
  %y = graph.contract "ab,cb->ac" %x, %w : (tensor<2x128xf32>, tensor<6x128xf32>) -> tensor<2x6xf32>
  graph.store %y to @y : tensor<2x6xf32>
  return
}
