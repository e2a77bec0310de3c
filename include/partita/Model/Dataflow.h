// Who reads each value of a model, and what each value depends on. It needs no sizes.
#pragma once

#include "partita/Model/Model.h"

namespace partita::model {

struct Use {
  const Node *node;
  unsigned slot;

  [[nodiscard]] llvm::StringRef result() const {
    return node->outputs.empty() ? "" : node->outputs[0];
  }
};

class Dataflow {
public:
  explicit Dataflow(const Model &model);

  /// The nodes that read the value's elements, in order. Those that ask only for its shape or type
  /// are left out.
  [[nodiscard]] llvm::ArrayRef<Use> usesOf(llvm::StringRef name) const { return of(name).uses; }
  [[nodiscard]] bool isOutput(llvm::StringRef name) const { return of(name).isOutput; }
  [[nodiscard]] bool isUsed(llvm::StringRef name) const {
    return isOutput(name) || !usesOf(name).empty();
  }
  /// Whether it is used, be it only for its shape or type.
  [[nodiscard]] bool isMentioned(llvm::StringRef name) const {
    return isOutput(name) || of(name).isOperand;
  }
  /// Null for an input or an initializer.
  [[nodiscard]] const Node *producerOf(llvm::StringRef name) const { return of(name).producer; }
  /// Whether the value changes with the elements of an input.
  [[nodiscard]] bool dependsOnData(llvm::StringRef name) const { return of(name).dependsOnData; }
  /// Whether it derives from a float input or an embedding, as opposed to positions and masks.
  [[nodiscard]] bool isActivation(llvm::StringRef name) const { return of(name).isActivation; }

private:
  struct Facts {
    llvm::SmallVector<Use, 2> uses;
    const Node *producer = nullptr;
    bool isOperand = false, isOutput = false, dependsOnData = false, isActivation = false;
  };

  [[nodiscard]] const Facts &of(llvm::StringRef name) const;
  void add(const Node &node, const Model &model);

  llvm::StringMap<Facts> facts;
};

} // namespace partita::model
