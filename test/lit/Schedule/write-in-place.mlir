// RUN: partita-opt %s -legalize-layouts -form-kernels -write-in-place | FileCheck %s

!x = tensor<8x8xf32>

// CHECK-LABEL: @over_the_product
// CHECK-NOT: exec.alloc
// CHECK: exec.gemm %arg0, %arg0 to %arg1
// CHECK: exec.read %arg1
// CHECK: exec.write %{{.*}} to %arg1
func.func @over_the_product(%x: !x) -> !x {
  %0 = graph.contract "ab,bc->ac" %x, %x : (!x, !x) -> !x
  %1 = math.exp %0 : !x
  return %1 : !x
}

// CHECK-LABEL: @not_if_other_elements_are_read
// CHECK: exec.alloc
func.func @not_if_other_elements_are_read(%x: !x) -> !x {
  %0 = graph.contract "ab,bc->ac" %x, %x : (!x, !x) -> !x
  %1 = graph.broadcast "ab->ba" %0 : (!x) -> !x
  %2 = arith.addf %0, %1 : !x
  return %2 : !x
}
