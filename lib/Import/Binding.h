// Gives every size of the model's inputs a number.
#pragma once

#include "partita/Model/Model.h"
#include "partita/Plan/Job.h"

namespace partita::importer {

using namespace model;

struct Binding {
  /// One for each input.
  std::vector<Shape> shapes;
  /// The input that the job extends, if it generates.
  const Port *tokens = nullptr;

  /// If the input accompanies those tokens, its name without any "decoder_", and else nothing. A
  /// sequence in a cache has no padding, so such an input is a constant.
  [[nodiscard]] llvm::StringRef companionOf(const Port &input) const;
};

mlir::FailureOr<Binding> bindSizes(const Model &model, const Job &job);

} // namespace partita::importer
