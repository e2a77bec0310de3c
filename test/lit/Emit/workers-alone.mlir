// RUN: %decoder-step %residuals -form-workers -form-stages -legalize-layouts -form-kernels -plan-arena > %t
// RUN: not partita-translate --emit-source %t 2>&1 | FileCheck %s

// CHECK: error: these workers have no servers attached
