// RUN: sed 's/OPERATIONS/13/' %s | partita-opt -duplicate-producers | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: sed 's/OPERATIONS/1/' %s | partita-opt -duplicate-producers | FileCheck %s --check-prefixes=CHECK,SLOW

!x = tensor<8x8xf32>
!half = tensor<8x8xbf16>

module attributes {exec.target = #exec.target<capability = 90, workspaceBytes = 0, operationsPerByte = OPERATIONS>} {
// CHECK-LABEL: @a_tanh_of_a_narrow_value
// CHECK: math.tanh
// CHECK: graph.contract
// GPU: math.tanh
// SLOW-NOT: math.tanh
// CHECK: return
func.func @a_tanh_of_a_narrow_value(%narrow: !half, %w: !x) -> !x {
  %wide = arith.extf %narrow : !half to !x
  %t = math.tanh %wide : !x
  %negated = arith.negf %t : !x
  %product = graph.contract "ab,bc->ac" %negated, %w : (!x, !x) -> !x
  %sum = arith.addf %product, %t : !x
  return %sum : !x
}

// CHECK-LABEL: @not_what_a_product_needs_in_memory
// CHECK: graph.contract
// CHECK-NOT: arith.extf
func.func @not_what_a_product_needs_in_memory(%narrow: !half, %w: !x) -> !x {
  %wide = arith.extf %narrow : !half to !x
  %product = graph.contract "ab,bc->ac" %wide, %w : (!x, !x) -> !x
  %sum = arith.addf %product, %wide : !x
  return %sum : !x
}
}
