// The values that a job starts from: those of --weights where it has them, then those that --init
// draws, and otherwise those in the file beside the executable. What the compiler added to the
// model is in no such file, and is worked out here.
#pragma once

#include "ChosenWeights.h"

#include <map>
#include <string_view>

namespace partita::runtime {

class InitialWeights {
public:
  /// Finds every weight, and reads none.
  explicit InitialWeights(const RunningJob &job);

  [[nodiscard]] bool isAnyRandom() const { return !randomlyInitialized.empty(); }
  /// Gives one tensor its starting value.
  void load(TensorIO &io, const Tensor &tensor) const;
  /// Collective. Gives every tensor its starting value, optimizer state included.
  void load() const;
  /// Collective. As `ChosenWeights::verify`.
  void verify(const Manifest::Checksums &unneeded = {}) const;
  /// Tells models apart by the names, shapes and a few values of their trained weights. Randomly
  /// initialised values are left out.
  [[nodiscard]] std::uint64_t fingerprint() const;
  /// All but its `digests`.
  [[nodiscard]] Origin origin() const;
  /// Collective.
  [[nodiscard]] Digests digests() const;

private:
  void takeOwnWeights();
  /// The first of the tensors with no source yet, or null.
  [[nodiscard]] const Tensor *firstMissing() const;
  /// The values of the weight `name`, which has the shape of `like`, before any pruning.
  [[nodiscard]] TensorIO::Generator denseValuesOf(std::string_view name, const Tensor &like) const;

  const RunningJob &job;
  StoredTensors sources;
  std::optional<ChosenWeights> chosen;
  std::map<std::string_view, const Tensor *> randomlyInitialized;
  /// Those of the added tensors that --weights lacks: masks by their weights' names, and the rest.
  std::map<std::string_view, const Tensor *> masks, added;
};

/// Collective. A live program has its weights by the time that it is asked anything.
void loadUnlessLive(const RunningJob &job);
void loadInitialWeights(const RunningJob &job);

} // namespace partita::runtime
