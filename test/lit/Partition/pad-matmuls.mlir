// RUN: partita-opt %s -pad-matmuls | FileCheck %s

module attributes {exec.target = #exec.target<capability = 80, workspaceBytes = 0, operationsPerByte = 7>} {
// CHECK-LABEL: @odd_columns
// CHECK: graph.concat {{.*}} -> tensor<72x64xbf16>
// CHECK: graph.contract {{.*}} -> tensor<64x72xbf16>
// CHECK: graph.slice {{.*}} -> tensor<64x67xbf16>
func.func @odd_columns(%x: tensor<64x64xbf16>, %table: tensor<67x64xbf16>) -> tensor<64x67xbf16> {
  %0 = graph.contract "ab,cb->ac" %x, %table : (tensor<64x64xbf16>, tensor<67x64xbf16>) -> tensor<64x67xbf16>
  return %0 : tensor<64x67xbf16>
}

// CHECK-LABEL: @too_small_to_pay
// CHECK-NOT: graph.concat
func.func @too_small_to_pay(%x: tensor<2x64xbf16>, %table: tensor<67x64xbf16>) -> tensor<2x67xbf16> {
  %0 = graph.contract "ab,cb->ac" %x, %table : (tensor<2x64xbf16>, tensor<67x64xbf16>) -> tensor<2x67xbf16>
  return %0 : tensor<2x67xbf16>
}

// CHECK-LABEL: @not_for_tensor_cores
// CHECK-NOT: graph.concat
func.func @not_for_tensor_cores(%x: tensor<64x64xf32>, %table: tensor<67x64xf32>) -> tensor<64x67xf32> {
  %0 = graph.contract "ab,cb->ac" %x, %table : (tensor<64x64xf32>, tensor<67x64xf32>) -> tensor<64x67xf32>
  return %0 : tensor<64x67xf32>
}
}
