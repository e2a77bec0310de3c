// Gives every size of the model's inputs a number.
#pragma once

#include "partita/Model/Model.h"
#include "partita/Plan/Job.h"

namespace partita::importer {

using namespace model;

/// A shape for each input.
using Binding = std::vector<Shape>;

mlir::FailureOr<Binding> bindSizes(const Model &model, const Job &job);

} // namespace partita::importer
