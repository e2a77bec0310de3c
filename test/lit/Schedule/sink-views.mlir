// RUN: partita-opt %s -sink-views -legalize-layouts -form-kernels | FileCheck %s

!x = tensor<6x8xf32>
!half = tensor<6x4xf32>

// CHECK-LABEL: @rotates_in_one_kernel
// CHECK-NOT: exec.alloc
// CHECK: exec.kernel [6, 4]
// CHECK-NOT: exec.kernel
func.func @rotates_in_one_kernel(%x: !x, %cos: !x, %sin: !x) -> !x {
  %first = graph.slice "ab->ac" %x from 0 : (!x) -> !half
  %second = graph.slice "ab->ac" %x from 4 : (!x) -> !half
  %negated = arith.negf %second : !half
  %turned = graph.concat "ab,ac->ad" %negated, %first : (!half, !half) -> !x
  %a = arith.mulf %x, %cos : !x
  %b = arith.mulf %turned, %sin : !x
  %sum = arith.addf %a, %b : !x
  return %sum : !x
}

// CHECK-LABEL: @widens_a_bias_where_it_is_added
// CHECK-NOT: exec.alloc
// CHECK: exec.kernel [6, 8]
// CHECK: arith.extf
// CHECK-NOT: exec.kernel
func.func @widens_a_bias_where_it_is_added(%x: !x, %bias: tensor<8xbf16>) -> !x {
  %wide = arith.extf %bias : tensor<8xbf16> to tensor<8xf32>
  %rows = graph.broadcast "b->ab" %wide : (tensor<8xf32>) -> !x
  %sum = arith.addf %x, %rows : !x
  return %sum : !x
}
