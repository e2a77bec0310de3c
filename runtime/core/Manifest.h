// checkpoint.json: where a run stood, what run it was, and the checksums of its tensors.
#pragma once

#include "Error.h"
#include "RunPosition.h"

#include <map>
#include <string>

namespace partita::runtime {

/// In the manifest, and in the metadata of the tensor files beside it.
constexpr const char *checkpointFormat = "partita-checkpoint";

struct RunIdentity {
  /// These four must match for a run to resume.
  bool isDrawn = false;
  std::uint64_t modelFingerprint = 0, dataFingerprint = 0;
  std::string optimizer;
  /// These are for people to read.
  std::string model, data, strategy;
  /// By flag. Changes are reported.
  std::map<std::string, std::string> hyperparameters;
};

struct Manifest {
  using Checksums = std::map<std::string, std::uint64_t>;

  RunPosition position;
  RunIdentity identity;
  Checksums weights, optimizerState;
};

/// The manifest is sound, but not of a version that this runtime reads.
class UnknownVersion : public Error {
public:
  explicit UnknownVersion(const Error &error) : Error(error) {}
};

void writeManifest(const std::string &path, const Manifest &manifest);
Manifest readManifest(const std::string &path);

/// Writes status.json, which tells a scheduler whether the job needs running again.
void writeStatus(const std::string &path, const std::string &state, const std::string &reason,
                 const RunPosition &position, Index lastStep);

} // namespace partita::runtime
