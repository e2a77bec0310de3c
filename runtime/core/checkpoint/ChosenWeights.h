// What --weights gives a program. Every tensor must be accounted for: a name that is misspelt would
// otherwise keep its compiled value, and the job would train or run another model than was meant.
#pragma once

#include "core/execution/TensorIO.h"
#include "formats/Manifest.h"

namespace partita::runtime {

class ChosenWeights {
public:
  /// Throws if the file lacks a tensor, or has adapters or masks that the program cannot take.
  explicit ChosenWeights(const RunningJob &job);

  /// Those that the program takes.
  [[nodiscard]] const StoredTensors &tensors() const { return taken; }
  /// For a tensor that the program takes other than as it is stored.
  [[nodiscard]] std::optional<TensorIO::Generator> adaptedValuesOf(const Tensor &tensor) const;

  /// Collective. If the file is a checkpoint's, throws if a tensor fails its checksum, or if one of
  /// `sources` is not what that run had frozen. Tensors that `unneeded` names are not read.
  void verify(const StoredTensors &sources, const Manifest::Checksums &unneeded) const;

private:
  [[nodiscard]] bool mayLack(const Tensor &tensor) const;
  void checkUnused(const StoredTensors &unused) const;
  void verifyChecksums(const Manifest &saved, const Manifest::Checksums &unneeded) const;
  void verifyFrozen(const Origin &origin, const StoredTensors &sources) const;
  [[nodiscard]] TensorIO::Generator refit(const Tensor &adapter, const StoredTensor &stored) const;

  const RunningJob &job;
  std::string path;
  std::optional<Manifest> manifest;
  StoredTensors taken, drifts;
  /// The scale that the adapters were trained at, over the program's.
  float adapterFactor = 1;
};

} // namespace partita::runtime
