// Translates a model's nodes, one after another, at one choice of sizes.
#pragma once

#include "Binding.h"
#include "partita/Import/Import.h"
#include "partita/Model/Weights.h"

#include <variant>

namespace partita::importer {

/// Why a model could not be translated. It is not yet reported, since other sizes may be tried.
struct Obstacle {
  std::string text, advice;
  mlir::LocationAttr location;
  /// If a Reshape or the like did not fit: the sizes that it holds, which the export may have
  /// fixed.
  Shape tracedSizes;
};

/// The result lacks its report.
std::variant<ImportedModel, Obstacle> translate(const Model &model, const Dataflow &dataflow,
                                                const Weights &weights, const Binding &binding,
                                                bool training);

} // namespace partita::importer
