// Numbers a module's axes, slots, groups and functions, as its code and its tables both know them.
#pragma once

#include "dialects/Exec/Exec.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace partita::emit {

struct Numbering {
  /// The axes that a collective spans, and the pipeline ranks that it is limited to, if any.
  using Group = std::pair<mlir::ArrayAttr, mlir::Attribute>;

  explicit Numbering(mlir::ModuleOp module);

  /// The constant that holds the slot of a state's first member.
  [[nodiscard]] std::string slotName(graph::StateOp state) const;
  [[nodiscard]] std::string functionName(mlir::func::FuncOp function) const;
  [[nodiscard]] size_t axisIndex(llvm::StringRef axis) const;
  [[nodiscard]] size_t groupOf(exec::StartOp collective) const;
  [[nodiscard]] int64_t groupSize(exec::StartOp collective) const;

  mlir::SymbolTable symbols;
  llvm::SmallVector<dist::AxisAttr> mesh;
  /// Only the states that some rank holds.
  llvm::MapVector<graph::StateOp, int64_t> firstSlots;
  int64_t slotCount = 0;
  llvm::SetVector<Group> groups;
  uint64_t channelCount = 0;
  llvm::DenseMap<mlir::Operation *, size_t> functionNumbers;
};

} // namespace partita::emit
