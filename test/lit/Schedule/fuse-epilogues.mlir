// RUN: partita-opt %s -legalize-layouts -form-kernels -fuse-epilogues | FileCheck %s

!x = tensor<8x8xf32>

module attributes {exec.target = #exec.target<capability = 90, workspaceBytes = 0, operationsPerByte = 13>} {
// CHECK-LABEL: @bias_and_gelu
// CHECK: exec.gemm %arg0, %arg0 to %arg2 bias(%arg1 : memref<8xf32>) through gelu pre_activation(%arg3
// CHECK-NOT: exec.kernel
func.func @bias_and_gelu(%x: !x, %bias: tensor<8xf32>) -> (!x, !x) {
  %half = arith.constant dense<0.5> : !x
  %linear = arith.constant dense<0.797884560> : !x
  %cubic = arith.constant dense<0.0356774081> : !x
  %product = graph.contract "ab,bc->ac" %x, %x : (!x, !x) -> !x
  %rows = graph.broadcast "b->ab" %bias : (tensor<8xf32>) -> !x
  %y = arith.addf %product, %rows : !x
  %0 = arith.mulf %y, %y : !x
  %1 = arith.mulf %0, %cubic : !x
  %2 = arith.addf %1, %linear : !x
  %3 = arith.mulf %2, %y : !x
  %4 = math.tanh %3 : !x
  %5 = arith.mulf %y, %4 : !x
  %6 = arith.addf %y, %5 : !x
  %gelu = arith.mulf %6, %half : !x
  return %gelu, %y : !x, !x
}

// CHECK-LABEL: @another_tanh_stays
// CHECK-NOT: through
// CHECK: math.tanh
func.func @another_tanh_stays(%x: !x) -> !x {
  %half = arith.constant dense<0.5> : !x
  %y = graph.contract "ab,bc->ac" %x, %x : (!x, !x) -> !x
  %0 = math.tanh %y : !x
  %1 = arith.mulf %y, %0 : !x
  %2 = arith.addf %y, %1 : !x
  %3 = arith.mulf %2, %half : !x
  return %3 : !x
}

// CHECK-LABEL: @a_bias_for_each_row_stays
// CHECK-NOT: bias(
// CHECK: arith.addf
func.func @a_bias_for_each_row_stays(%x: !x, %bias: tensor<8xf32>) -> !x {
  %product = graph.contract "ab,bc->ac" %x, %x : (!x, !x) -> !x
  %columns = graph.broadcast "a->ab" %bias : (tensor<8xf32>) -> !x
  %y = arith.addf %product, %columns : !x
  return %y : !x
}
}
