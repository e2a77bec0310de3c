// What --data holds for each answer: the tokens that it continues, and an encoder's inputs.
#pragma once

#include "TokenRows.h"
#include "core/data/Dataset.h"
#include "core/execution/RunningJob.h"

namespace partita::runtime {

/// Null if no rank uses that port.
const Port *portWith(const Program &program, Role role);

class Prompts {
public:
  /// Checks all samples, so that a bad one ends the job before any work is lost.
  explicit Prompts(const RunningJob &job);

  [[nodiscard]] Index sampleCount() const { return samples; }
  void read(Index sample, std::vector<Index> &tokens);
  /// Fills the encoder's inputs that this rank holds.
  void loadContext(Index sample, Index microBatch);

private:
  void bindText(const DataFile &file);
  void bindPrompts(const DataFile &file);
  void count(Index own);
  void writeRow(const Port &port, std::span<const Index> values, Index microBatch);

  const RunningJob &job;
  Index samples = 0;
  /// Without them, each answer begins with the start token.
  std::optional<TokenRows> prompts;
  /// An encoder's tokens, and their mask.
  std::optional<TokenRows> text;
  const Port *textPort = nullptr, *maskPort = nullptr;
  /// Its other inputs, such as a spectrogram.
  std::vector<Port> otherPorts;
  std::optional<Dataset> others;
  std::vector<Index> row;
};

} // namespace partita::runtime
