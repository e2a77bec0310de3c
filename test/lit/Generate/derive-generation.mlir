// RUN: partita-opt %s -split-input-file -verify-diagnostics -outline-blocks \
// RUN:   -derive-generation="groups=1 rows=3 prefill-lengths=4" -canonicalize -cse | FileCheck %s

!ids = tensor<2x8xi64>
!x = tensor<2x8x16xf32>

// CHECK: graph.entry decode @decode {{.*}} {length = 8 : i64}
// CHECK-NEXT: graph.entry prefill @prefill {{.*}} {length = 4 : i64}
// CHECK: graph.state cache @[[CACHE:[^ ]+]] {{.*}} : tensor<1x3x8x16xf32> {per_position}
graph.entry infer @infer body @model
graph.state input @ids : !ids as tokens
graph.state weight @table : tensor<16x16xf32>
graph.state weight @places : tensor<8x16xf32>
graph.state output @y : !x as logits

// Each token looks its own position up, and reads its own row of the cache.
// CHECK-LABEL: func.func private @part.decode(
// CHECK: %[[PLACES:.*]] = graph.load @places
// CHECK: graph.gather {{.*}} %[[PLACES]], {{.*}} -> tensor<1x3x16xf32>
// CHECK: graph.update %{{.*}} to @[[CACHE]] at
// CHECK: %[[KEYS:.*]] = graph.load @[[CACHE]]
// CHECK: graph.attention "abc,abdc,abde,ab->abe,ab" %{{.*}}, %[[KEYS]], %[[KEYS]] key_end
// CHECK: graph.store %{{.*}} to @best_token

// A prefill ends where the last cache is written.
// CHECK-LABEL: func.func private @part.prefill(
// CHECK: graph.update %{{.*}} to @[[CACHE]] at {{.*}} : tensor<1x4x16xf32>
// CHECK-NEXT: return
func.func @model() {
  %ids = graph.load @ids : !ids
  %table = graph.load @table : tensor<16x16xf32>
  %words = graph.gather "vh,bs->bsh" %table, %ids : (tensor<16x16xf32>, !ids) -> !x
  %places = graph.load @places : tensor<8x16xf32>
  %spread = graph.broadcast "sh->bsh" %places : (tensor<8x16xf32>) -> !x
  %x = arith.addf %words, %spread : !x
  %one = arith.constant dense<1> : tensor<i64>
  %next = graph.iota %one by [1] : tensor<i64> -> tensor<8xi64>
  %y, %l = graph.attention "bqd,bkd,bke,q->bqe,bq" %x, %x, %x key_end %next {scale = 1.0}
      : (!x, !x, !x, tensor<8xi64>) -> (!x, tensor<2x8xf32>)
  graph.store %y to @y : !x
  return
}

// -----

!x = tensor<2x8x16xf32>
graph.entry infer @infer body @model
graph.state input @ids : tensor<2x8xi64> as tokens
graph.state weight @table : tensor<16x16xf32>
graph.state output @y : !x as logits
func.func @model() {
  %ids = graph.load @ids : tensor<2x8xi64>
  %table = graph.load @table : tensor<16x16xf32>
  %x = graph.gather "vh,bs->bsh" %table, %ids : (tensor<16x16xf32>, tensor<2x8xi64>) -> !x
  %two = arith.constant dense<2> : tensor<i64>
  %ahead = graph.iota %two by [1] : tensor<i64> -> tensor<8xi64>
  // expected-error @+2 {{has no mask that keeps it from looking ahead}}
  // expected-note @+1 {{needs a decoder}}
  %y, %l = graph.attention "bqd,bkd,bke,q->bqe,bq" %x, %x, %x key_end %ahead {scale = 1.0}
      : (!x, !x, !x, tensor<8xi64>) -> (!x, tensor<2x8xf32>)
  graph.store %y to @y : !x
  return
}

// -----

!x = tensor<2x8x16xf32>
graph.entry infer @infer body @model
graph.state input @ids : tensor<2x8xi64> as tokens
graph.state weight @table : tensor<16x16xf32>
graph.state output @y : !x as logits
func.func @model() {
  %ids = graph.load @ids : tensor<2x8xi64>
  %table = graph.load @table : tensor<16x16xf32>
  %x = graph.gather "vh,bs->bsh" %table, %ids : (tensor<16x16xf32>, tensor<2x8xi64>) -> !x
  // expected-error @+2 {{mixes positions}}
  // expected-note @+1 {{needs a decoder}}
  %sum = graph.reduce add "bsh->bh" %x : (!x) -> tensor<2x16xf32>
  %pooled = math.tanh %sum : tensor<2x16xf32>
  %y = graph.broadcast "bh->bsh" %pooled : (tensor<2x16xf32>) -> !x
  graph.store %y to @y : !x
  return
}

// -----

!x = tensor<2x8x16xf32>
graph.entry infer @infer body @model
graph.state input @ids : tensor<2x8xi64> as tokens
graph.state weight @table : tensor<16x16xf32>
graph.state output @y : !x as logits
func.func @model() {
  %ids = graph.load @ids : tensor<2x8xi64>
  %table = graph.load @table : tensor<16x16xf32>
  %x = graph.gather "vh,bs->bsh" %table, %ids : (tensor<16x16xf32>, tensor<2x8xi64>) -> !x
  // expected-error @+2 {{a sample depends on the others}}
  // expected-note @+1 {{needs a decoder}}
  %sum = graph.reduce add "bsh->sh" %x : (!x) -> tensor<8x16xf32>
  %y = graph.broadcast "sh->bsh" %sum : (tensor<8x16xf32>) -> !x
  graph.store %y to @y : !x
  return
}
