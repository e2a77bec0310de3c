// RUN: %decoder-step %residuals -hoist-loss-gradient -prune-calls -cse -form-stages -defer-sums \
// RUN:   -legalize-layouts -duplicate-producers -form-kernels -write-in-place | FileCheck %s

// One kernel turns the logits into their gradient where they lie, and the backward pass only
// multiplies by it. An evaluation does without.
// CHECK: exec.kernel [8, 6, 50257] outer 2
// CHECK: exec.read [[LOGITS:%arg[0-9]+]] : memref<8x6x50257xf32>
// CHECK-NOT: exec.kernel
// CHECK: exec.write %{{.*}} to [[LOGITS]] :
// CHECK: func.func private @{{.*}}.backward
// CHECK-NOT: exec.kernel [8, 6, 50257]
// CHECK: func.func {{.*}}evaluate
// CHECK-NOT: exec.write {{.*}}memref<8x6x50257xf32>
