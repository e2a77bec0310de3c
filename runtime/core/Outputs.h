// What inference keeps of the model's outputs, and where in the outputs file that goes.
#pragma once

#include "core/data/Dataset.h"
#include "core/execution/RunningJob.h"
#include "formats/Safetensors.h"

#include <optional>
#include <vector>

namespace partita::runtime {

class OutputWriter {
public:
  /// Throws if the flags do not suit the outputs.
  OutputWriter(const RunningJob &job, Dataset &data);

  [[nodiscard]] const SafetensorsLayout &fileLayout() const { return layout; }
  /// Writes `rows` rows of a micro-batch, from `row` on, as the samples from `first` on.
  void write(const File &file, Index microBatch, Index row, Index first, Index rows);

private:
  struct Kept {
    const Port *port;
    bool isLastPosition;
    /// Of one sample, before the top k are taken.
    std::vector<Index> shape;
  };

  [[nodiscard]] std::vector<Kept> choose() const;
  [[nodiscard]] SafetensorsLayout layOut() const;
  /// Writes `count` elements, which are those from `position` on of all that is kept of an output.
  void writeRun(const Kept &output, const std::byte *source, Index count, const File &file,
                Index position);
  void copy(const std::byte *source, Index bytes, const File &file, Index offset) const;
  void writeTop(const Kept &output, const std::byte *source, Index rowCount, const File &file,
                Index firstRow);

  const RunningJob &job;
  Dataset &data;
  std::vector<Kept> kept;
  SafetensorsLayout layout;
  /// One row, and the order of its elements.
  std::vector<double> values;
  std::vector<Index> order;
};

} // namespace partita::runtime
