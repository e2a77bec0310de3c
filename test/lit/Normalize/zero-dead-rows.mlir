// RUN: partita-opt %s -split-input-file -zero-dead-rows -cse | FileCheck %s

// Only the rows that the mask keeps reach the sum.
// CHECK-LABEL: func @pooled
// CHECK: %[[KEPT:.*]] = graph.broadcast "a->ab" {{.*}} -> tensor<6x4xi1>
// CHECK: %[[H:.*]] = math.tanh
// CHECK: %[[ROWS:.*]] = arith.select %[[KEPT]], %[[H]],
// CHECK: graph.contract "ab,bc->ac" %[[ROWS]]
graph.state input @x : tensor<6x4xf32>
graph.state input @mask : tensor<6xi64>
graph.state frozen @w : tensor<4x3xf32>
graph.state output @y : tensor<6x3xf32>
graph.entry infer @infer body @pooled
func.func @pooled() {
  %x = graph.load @x : tensor<6x4xf32>
  %h = math.tanh %x : tensor<6x4xf32>
  %w = graph.load @w : tensor<4x3xf32>
  %p = graph.contract "ab,bc->ac" %h, %w : (tensor<6x4xf32>, tensor<4x3xf32>) -> tensor<6x3xf32>
  %mask = graph.load @mask : tensor<6xi64>
  %share = arith.sitofp %mask : tensor<6xi64> to tensor<6xf32>
  %all = graph.broadcast "a->ab" %share : (tensor<6xf32>) -> tensor<6x3xf32>
  %y = arith.mulf %p, %all : tensor<6x3xf32>
  graph.store %y to @y : tensor<6x3xf32>
  return
}

// -----

// The logarithm of a row of zeros would not be finite, and the mask would not remove that.
// CHECK-LABEL: func @logarithm
// CHECK-NOT: arith.select
graph.state input @x : tensor<6x4xf32>
graph.state input @mask : tensor<6xi64>
graph.state frozen @w : tensor<4x3xf32>
graph.state output @y : tensor<6x3xf32>
graph.entry infer @infer body @logarithm
func.func @logarithm() {
  %x = graph.load @x : tensor<6x4xf32>
  %h = math.tanh %x : tensor<6x4xf32>
  %w = graph.load @w : tensor<4x3xf32>
  %p = graph.contract "ab,bc->ac" %h, %w : (tensor<6x4xf32>, tensor<4x3xf32>) -> tensor<6x3xf32>
  %l = math.log %p : tensor<6x3xf32>
  %mask = graph.load @mask : tensor<6xi64>
  %share = arith.sitofp %mask : tensor<6xi64> to tensor<6xf32>
  %all = graph.broadcast "a->ab" %share : (tensor<6xf32>) -> tensor<6x3xf32>
  %y = arith.mulf %l, %all : tensor<6x3xf32>
  graph.store %y to @y : tensor<6x3xf32>
  return
}

// -----

// Only the first position counts, and only of the samples that are kept.
// CHECK-LABEL: func @first
// CHECK: %[[BOTH:.*]] = arith.andi {{.*}} : tensor<6x5xi1>
// CHECK: %[[KEPT:.*]] = graph.broadcast "ab->abc" %[[BOTH]]
// CHECK: %[[ROWS:.*]] = arith.select %[[KEPT]],
// CHECK: graph.contract "abc,cd->abd" %[[ROWS]]
graph.state input @x : tensor<6x5x4xf32>
graph.state input @mask : tensor<6xi64>
graph.state frozen @w : tensor<4x3xf32>
graph.state output @y : tensor<6x3xf32>
graph.entry infer @infer body @first
func.func @first() {
  %x = graph.load @x : tensor<6x5x4xf32>
  %h = math.tanh %x : tensor<6x5x4xf32>
  %w = graph.load @w : tensor<4x3xf32>
  %p = graph.contract "abc,cd->abd" %h, %w : (tensor<6x5x4xf32>, tensor<4x3xf32>) -> tensor<6x5x3xf32>
  %first = graph.slice "abc->ac" %p from 0 : (tensor<6x5x3xf32>) -> tensor<6x3xf32>
  %mask = graph.load @mask : tensor<6xi64>
  %share = arith.sitofp %mask : tensor<6xi64> to tensor<6xf32>
  %all = graph.broadcast "a->ab" %share : (tensor<6xf32>) -> tensor<6x3xf32>
  %y = arith.mulf %first, %all : tensor<6x3xf32>
  graph.store %y to @y : tensor<6x3xf32>
  return
}

// -----

// Picking one column says nothing about rows, so the mask alone remains.
// CHECK-LABEL: func @column
// CHECK-NOT: arith.andi
// CHECK: %[[ROWS:.*]] = arith.select
// CHECK: graph.contract "ab,bc->ac" %[[ROWS]]
graph.state input @x : tensor<6x4xf32>
graph.state input @mask : tensor<6xi64>
graph.state frozen @w : tensor<4x3xf32>
graph.state output @y : tensor<6xf32>
graph.entry infer @infer body @column
func.func @column() {
  %x = graph.load @x : tensor<6x4xf32>
  %h = math.tanh %x : tensor<6x4xf32>
  %w = graph.load @w : tensor<4x3xf32>
  %p = graph.contract "ab,bc->ac" %h, %w : (tensor<6x4xf32>, tensor<4x3xf32>) -> tensor<6x3xf32>
  %one = graph.slice "ab->a" %p from 1 : (tensor<6x3xf32>) -> tensor<6xf32>
  %mask = graph.load @mask : tensor<6xi64>
  %share = arith.sitofp %mask : tensor<6xi64> to tensor<6xf32>
  %y = arith.mulf %one, %share : tensor<6xf32>
  graph.store %y to @y : tensor<6xf32>
  return
}
