// Binds a program's inputs to the tensors of --data, and reads samples as the program wants them.
//
// A padded row gives what it would alone. Rows that are shorter than the program's are padded on
// the right. For a causal model that takes no mask, padding on the left moves there too, where no
// token sees it.
#pragma once

#include "Padding.h"
#include "core/options/DataOptions.h"
#include "formats/data/DataFile.h"
#include "partita/runtime/Program.h"

namespace partita::runtime {

/// Throws if the data was prepared for another kind of model.
void checkOrigin(const std::string &path, const DataFile &file, const Sequence &sequence,
                 const DataOptions &options);
/// The token that pads rows without a mask, or -1.
Index padTokenOf(const Sequence &sequence, const DataOptions &options);

class Dataset {
public:
  /// Checks names, shapes and counts. Values are checked as they are read. `side`, one of the
  /// sequence's, begins the names that the inputs have in the data.
  Dataset(const std::string &path, std::span<const Port> inputs, const Sequence &sequence = {},
          const DataOptions &options = {}, std::string_view side = {});

  [[nodiscard]] Index sampleCount() const { return samples; }
  [[nodiscard]] const Port &portOf(std::size_t input) const { return inputs[input]; }
  /// Tells the user which inputs the data lacks, and what they get. Nothing if it has all.
  [[nodiscard]] std::optional<std::string> describeMadeUp() const;

  /// Reads `count` elements of a sample, at most `ElementReader::mostElements`, from `first` on.
  void read(std::size_t input, Index sample, Index first, Index count, std::byte *target);
  void prefetch(std::size_t input, Index sample) const;

  /// The positions that a row has in the data, or 0 if samples are not rows of tokens.
  [[nodiscard]] Index rowWidth() const { return padding.width(); }
  /// The program's position p holds the data's (p + shift) % width. Its tokens end before `end`.
  struct Row {
    Index shift, end;
  };
  Row rowOf(Index sample);
  /// The positions from the start of a sample that bear on a result.
  Index lengthOf(Index sample);

  /// Tells data sets apart by their size and a spread of samples, however those are stored.
  std::uint64_t fingerprint();
  /// All that samples are made from, each once.
  [[nodiscard]] std::vector<const StoredTensor *> storedTensors() const;

private:
  /// What stands in for the inputs that usually accompany tokens, where the data lacks them.
  enum class Filler : std::uint8_t { None, Zeros, Mask, Ones, Positions };
  struct Source {
    /// For a filler, the tokens that it accompanies.
    StoredTensor tensor;
    Filler filler = Filler::None;
    /// Whether it has one integer for each position of the tokens.
    bool isRow = false;
  };

  /// One buffer serves all shards.
  static ElementReader &sharedReader();
  static Filler fillerFor(std::string_view inputName);
  [[nodiscard]] bool takes(std::string_view name) const;
  void keepOwnSide(StoredTensors &tensors) const;
  void bindTokenFile(const StoredTensor &stream);
  void bindTensors(const std::string &path, const StoredTensors &tensors);
  [[nodiscard]] const StoredTensor *findTokens(const Port &companion,
                                               const StoredTensors &tensors) const;
  void checkShape(const StoredTensor &tensor, const Port &input) const;
  void countSamples(const std::string &path);
  void findPadding(const std::string &path, const DataFile &file, const DataOptions &options);
  void checkUnread(const std::string &path, const StoredTensors &tensors,
                   const DataOptions &options);

  void checkRow(Index sample, const Padding::Extent &extent);
  void readRowAsStored(std::size_t input, Index sample, Index first, Index count,
                       std::byte *target);
  void readRowOf(std::size_t input, Index sample, Index first, Index count, std::byte *target);

  std::span<const Port> inputs;
  Sequence sequence;
  std::string_view side;
  /// The input that takes the tokens, if one does.
  const Port *tokens = nullptr;
  bool takesMask = false;
  std::vector<Source> sources;
  /// Tensors that no input reads, and that must therefore say no more than their fillers.
  std::vector<Source> implied;
  Padding padding;
  Index samples = 0;
  ElementReader &reader = sharedReader();
  std::vector<double> row;
};

} // namespace partita::runtime
