// DEFINE: %{schedule} = -form-stages -legalize-layouts -form-kernels -batch-kernels
// RUN: %decoder-step %residuals | %for-a100 %{schedule} | FileCheck %s
// RUN: %decoder-step %residuals %{schedule} | not grep 'exec.call.*batch ='

// The squares of all eleven gradients are one batch, and all updates another.
// CHECK: exec.call @measure.{{.*}}batch = [[SQUARES:[0-9]+]]
// CHECK-COUNT-10: exec.call @measure.{{.*}}batch = [[SQUARES]]
// CHECK: exec.call @prepare_update
// CHECK: exec.call @update.{{.*}}batch = [[UPDATES:[0-9]+]]
// CHECK-COUNT-10: exec.call @update.{{.*}}batch = [[UPDATES]]
