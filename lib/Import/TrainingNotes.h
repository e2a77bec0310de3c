// What a user should know before training a model that imports.
#pragma once

#include "partita/Import/Import.h"
#include "partita/Model/Dataflow.h"

namespace partita::importer {

using namespace model;

/// Adds to the report of a model that was imported for training: the weights that get no gradient,
/// and signs of an export in evaluation mode.
void addTrainingNotes(const Model &model, const Dataflow &dataflow, ImportedModel &imported);

} // namespace partita::importer
