// Prints a kernel as a struct that either target's loop skeletons can run.
#pragma once

#include "Spelling.h"

namespace partita::emit {

struct KernelText {
  /// What stands between the struct's braces. It is the same for kernels that do the same.
  std::string members;
  /// `launchRows` or `launchColumns`.
  llvm::StringRef launcher;
  /// What initialises the struct: views, and scalars from outside the kernel.
  llvm::SmallVector<mlir::Value> arguments;
};

/// `nameOfTable` gives the name of the array that holds a constant.
mlir::FailureOr<KernelText> printKernel(exec::KernelOp kernel, bool isBatched,
                                        llvm::function_ref<std::string(exec::TableOp)> nameOfTable);

} // namespace partita::emit
