// The data of a program's inputs, over all its shards. Where a sample has several sequences, such
// as a chosen and a rejected answer, each has `Dataset`s of its own, and so its own width and
// padding.
#pragma once

#include "Dataset.h"
#include "SampleOrder.h"

#include <deque>

namespace partita::runtime {

class Samples {
public:
  Samples(const std::string &path, const Program &program, const DataOptions &options);

  struct Side {
    /// Named as in the model, without the side's prefix.
    std::vector<Port> inputs;
    std::deque<Dataset> shards;
  };
  std::deque<Side> sides;

  [[nodiscard]] Index count() const { return ends.back(); }
  /// A sample's shard, and its number there.
  [[nodiscard]] std::pair<std::size_t, Index> locate(Index sample) const;
  [[nodiscard]] std::span<const Stratum> strata() const { return mixed; }
  /// For a job whose results have the shape of its data, which must then be one shard.
  [[nodiscard]] Dataset &only();

  /// These are as in `Dataset`, over all sides and shards.
  [[nodiscard]] std::optional<std::string> describeMadeUp() const;
  Index lengthOf(Index sample);
  std::uint64_t fingerprint();
  [[nodiscard]] std::vector<const StoredTensor *> storedTensors() const;

private:
  void addShard(const std::string &path, const Program &program, const DataOptions &options);

  std::string name;
  /// For each shard, one past its last sample.
  std::vector<Index> ends;
  std::vector<Stratum> mixed;
};

} // namespace partita::runtime
