// DEFINE: %{select} = partita-opt -legalize-layouts -form-kernels -select-implementations
// RUN: sed 's/CAPABILITY/90/' %s | %{select} | FileCheck %s --check-prefixes=CHECK,H100
// RUN: sed 's/CAPABILITY/75/' %s | %{select} | FileCheck %s --check-prefixes=CHECK,T4
// RUN: sed 's/CAPABILITY/0/' %s | %{select} | not grep exec.implementation

!q = tensor<2x1024x4x64xf16>
!sums = tensor<2x4x1024xf32>
!ends = tensor<1024xi64>

module attributes {exec.target = #exec.target<capability = CAPABILITY, workspaceBytes = 16777216, operationsPerByte = 13>} {
// CHECK-LABEL: @products
// H100: exec.gemm {{.*}}<cublaslt>
// T4: exec.gemm {{.*}}<cublaslt off_tensor_cores type_on_gpu>
// CHECK: exec.gemm {{.*}}<cublaslt off_tensor_cores alignment>
// CHECK: exec.gemm {{.*}}<cublaslt off_tensor_cores precision>
func.func @products(%a: tensor<8x8xbf16>, %b: tensor<9x9xf16>, %c: tensor<8x8xf32>)
    -> (tensor<8x8xbf16>, tensor<9x9xf16>, tensor<8x8xf32>) {
  %0 = graph.contract "ab,bc->ac" %a, %a : (tensor<8x8xbf16>, tensor<8x8xbf16>) -> tensor<8x8xbf16>
  %1 = graph.contract "ab,bc->ac" %b, %b : (tensor<9x9xf16>, tensor<9x9xf16>) -> tensor<9x9xf16>
  %2 = graph.contract "ab,bc->ac" %c, %c : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0, %1, %2 : tensor<8x8xbf16>, tensor<9x9xf16>, tensor<8x8xf32>
}

// The gradient takes as many heads at a time as half the workspace holds.
// CHECK-LABEL: @causal
// H100: exec.attention {{.*}} using({{.*}}band = #exec.band<end = 1>{{.*}}<cudnn slice 2, 4, 1>
// H100: exec.attention {{.*}} using({{.*}}<cudnn slice 1, 2, 1>
// T4-COUNT-2: exec.attention {{.*}}<scalar_kernel off_tensor_cores kernel_on_gpu>
func.func @causal(%q: !q, %g: !q) -> (!q, !q, !q) {
  %one = arith.constant dense<1> : tensor<i64>
  %ends = graph.iota %one by [1] : tensor<i64> -> !ends
  %0:2 = graph.attention "abcd,aecd,aecf,b->abcf,acb" %q, %q, %q key_end %ends {scale = 0.125}
      : (!q, !q, !q, !ends) -> (!q, !sums)
  %1:3 = graph.attention_gradient "abcd,aecd,aecf,abcf,acb,abcf,b->abcd,aecd,aecf" %q, %q, %q, %0#0, %0#1, %g
      key_end %ends {scale = 0.125} : (!q, !q, !q, !q, !sums, !q, !ends) -> (!q, !q, !q)
  return %1#0, %1#1, %1#2 : !q, !q, !q
}

// CHECK-LABEL: @a_mask_from_the_data
// H100: exec.attention {{.*}}"keyEnd"{{.*}} using({{.*}}<tensor_core_kernel>
func.func @a_mask_from_the_data(%q: !q, %ends: !ends) -> !q {
  %0:2 = graph.attention "abcd,aecd,aecf,b->abcf,acb" %q, %q, %q key_end %ends {scale = 0.125}
      : (!q, !q, !q, !ends) -> (!q, !sums)
  return %0#0 : !q
}
}
