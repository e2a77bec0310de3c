// RUN: partita-opt %s -canonicalize | FileCheck %s

// CHECK-LABEL: @sinks_broadcasts
// CHECK-NEXT: %[[SMALL:.*]] = math.exp %arg0 : tensor<3xf32>
// CHECK-NEXT: graph.broadcast "a->ba" %[[SMALL]]
func.func @sinks_broadcasts(%a: tensor<3xf32>) -> tensor<8x3xf32> {
  %0 = graph.broadcast "y->xy" %a : (tensor<3xf32>) -> tensor<8x3xf32>
  %1 = math.exp %0 : tensor<8x3xf32>
  return %1 : tensor<8x3xf32>
}

// CHECK-LABEL: @shares_keys
// CHECK-NEXT: graph.contract "abc,dc->abd" %arg0, %arg1
func.func @shares_keys(%q: tensor<2x5x4xf32>, %k: tensor<7x4xf32>) -> tensor<2x5x7xf32> {
  %0 = graph.broadcast "kd->gkd" %k : (tensor<7x4xf32>) -> tensor<2x7x4xf32>
  %1 = graph.contract "gqd,gkd->gqk" %q, %0 : (tensor<2x5x4xf32>, tensor<2x7x4xf32>) -> tensor<2x5x7xf32>
  return %1 : tensor<2x5x7xf32>
}

// CHECK-LABEL: @undoes_a_transpose
// CHECK-NEXT: return %arg0
func.func @undoes_a_transpose(%a: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = graph.broadcast "ab->ba" %a : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = graph.broadcast "ab->ba" %0 : (tensor<3x2xf32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// CHECK-LABEL: @reduces_once
// CHECK-NEXT: dist.all_reduce add %arg0 along ["tp", "tp2"]
func.func @reduces_once(%a: tensor<3xf32>) -> tensor<3xf32> {
  %0 = dist.all_reduce add %a along ["tp2"] : tensor<3xf32>
  %1 = dist.all_reduce add %0 along ["tp"] : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// CHECK-LABEL: @divides_only_what_is_rounded
// CHECK: arith.mulf %arg0
// CHECK: arith.divf %arg1, {{.*}} {graph.exact}
func.func @divides_only_what_is_rounded(%a: tensor<3xf32>, %b: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %divisor = arith.constant dense<41.0> : tensor<3xf32>
  %half = arith.constant dense<0.5> : tensor<3xf32>
  %0 = arith.divf %a, %divisor : tensor<3xf32>
  %1 = arith.divf %b, %divisor : tensor<3xf32>
  %2 = arith.addf %1, %half : tensor<3xf32>
  %3 = math.floor %2 : tensor<3xf32>
  return %0, %3 : tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @divides_when_parted_from_the_rounding
// CHECK: arith.divf
func.func @divides_when_parted_from_the_rounding(%a: tensor<3xf32>) -> tensor<3xf32> {
  %divisor = arith.constant dense<41.0> : tensor<3xf32>
  %0 = arith.divf %a, %divisor {graph.exact} : tensor<3xf32>
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: @looks_up_only_what_moves
// CHECK: %[[MOVED:.*]] = graph.gather
// CHECK: return %arg0, %[[MOVED]]
func.func @looks_up_only_what_moves(%a: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %zero = arith.constant dense<0> : tensor<i64>
  %flat = graph.reshape %a : tensor<2x2xf32> -> tensor<4xf32>
  %inOrder = graph.iota %zero by [2, 1] : tensor<i64> -> tensor<2x2xi64>
  %across = graph.iota %zero by [1, 2] : tensor<i64> -> tensor<2x2xi64>
  %0 = graph.gather "a,bc->bc" %flat, %inOrder : (tensor<4xf32>, tensor<2x2xi64>) -> tensor<2x2xf32>
  %1 = graph.gather "a,bc->bc" %flat, %across : (tensor<4xf32>, tensor<2x2xi64>) -> tensor<2x2xf32>
  return %0, %1 : tensor<2x2xf32>, tensor<2x2xf32>
}
