// The choice is made on the way from the arena to the file, so it needs no recompile.
#include "Outputs.h"

#include "partita/runtime/Glob.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numeric>
#include <tuple>

namespace partita::runtime {
namespace {

constexpr const char *valuesSuffix = ".values", *indicesSuffix = ".indices";

bool holdsFloats(const Port &port) { return port.type >= ElementType::F16; }

} // namespace

OutputWriter::OutputWriter(const RunningJob &job, Dataset &data)
    : job(job), data(data), kept(choose()), layout(layOut()) {}

std::vector<OutputWriter::Kept> OutputWriter::choose() const {
  const Options &options = job.options;
  std::vector<Kept> chosen;
  for (const Port &port : job.program.outputs) {
    if (!options.outputs.empty() && !matchesAny(options.outputs, port.name))
      continue;
    const bool isLastPosition = options.keepsLastPosition && port.shape.size() >= 2;
    std::vector<Index> shape(port.shape.begin() + (isLastPosition ? 1 : 0), port.shape.end());
    if (port.isPerPosition && !isLastPosition && data.rowWidth() > 0)
      shape[0] = data.rowWidth();
    chosen.push_back({&port, isLastPosition, shape});
    if (options.topK && (!holdsFloats(port) || shape.empty() || shape.back() < *options.topK))
      throw badInput(std::format("--top-k {}: the output '{}' has samples of {} in the shape {}",
                                 *options.topK, port.name, nameOf(storedTypeOf(port.type)),
                                 printShape(port.shape)),
                     "it needs that many floats in the last dimension; --outputs chooses others");
  }
  if (options.keepsLastPosition && std::ranges::none_of(chosen, &Kept::isLastPosition))
    throw badInput("--last-position: no output is samples x positions x features");
  return chosen;
}

SafetensorsLayout OutputWriter::layOut() const {
  std::vector<SafetensorsLayout::Entry> entries;
  for (const Kept &output : kept) {
    const std::string name = output.port->name;
    std::vector<Index> shape = {data.sampleCount()};
    shape.insert(shape.end(), output.shape.begin(), output.shape.end());
    if (job.options.topK) {
      shape.back() = *job.options.topK;
      entries.push_back({name + indicesSuffix, StoredType::I64, shape});
    }
    entries.push_back(
        {job.options.topK ? name + valuesSuffix : name, storedTypeOf(output.port->type), shape});
  }
  return SafetensorsLayout::ofFormat("partita-outputs", std::move(entries));
}

void OutputWriter::write(const File &file, Index microBatch, Index row, Index first, Index rows) {
  for (const Kept &output : kept) {
    const Port &port = *output.port;
    const Index elements = elementCount(port.shape), width = bytesOf(port.type);
    const Index keptElements = elementCount(output.shape);
    const std::byte *samples = job.arena.address(port.slot, microBatch) + row * elements * width;
    const bool followsTokens = port.isPerPosition && data.rowWidth() > 0;
    if (!output.isLastPosition && !followsTokens) {
      writeRun(output, samples, rows * elements, file, first * elements);
      continue;
    }
    const Index perPosition = elements / port.shape[0];
    for (Index sample = first; sample < first + rows; ++sample, samples += elements * width) {
      const auto [shift, end] = followsTokens ? data.rowOf(sample) : Dataset::Row{0, port.shape[0]};
      const auto move = [&](Index from, Index count, Index to) {
        writeRun(output, samples + from * perPosition * width, count * perPosition, file,
                 sample * keptElements + to * perPosition);
      };
      if (output.isLastPosition) {
        move(std::max<Index>(end, 1) - 1, 1, 0);
      } else if (job.options.topK && port.shape.size() == 1 && shift > 0) {
        throw badInput(
            std::format("--top-k: '{}' has one value for each position, and sample {} is "
                        "padded on the left",
                        port.name, sample),
            "pad it on the right");
      } else {
        move(0, data.rowWidth() - shift, shift);
        move(data.rowWidth() - shift, shift, 0);
      }
    }
  }
}

void OutputWriter::writeRun(const Kept &output, const std::byte *source, Index count,
                            const File &file, Index position) {
  const Index width = bytesOf(output.port->type),
              length = output.shape.empty() ? 1 : output.shape.back();
  if (job.options.topK)
    writeTop(output, source, count / length, file, position / length);
  else
    copy(source, count * width, file, layout.offsetOf(output.port->name) + position * width);
}

void OutputWriter::copy(const std::byte *source, Index bytes, const File &file,
                        Index offset) const {
  for (Index done = 0; done < bytes; done += Arena::windowBytes) {
    const Index count = std::min(bytes - done, Arena::windowBytes);
    file.write(offset + done, job.arena.forReading(source + done, count, source + bytes), count);
    job.world.reportProgress();
  }
}

void OutputWriter::writeTop(const Kept &output, const std::byte *source, Index rowCount,
                            const File &file, Index firstRow) {
  const ElementType type = output.port->type;
  const std::string name = output.port->name;
  const Index k = job.options.topK.value_or(0), width = bytesOf(type), length = output.shape.back();
  const std::byte *end = source + rowCount * length * width;
  // As in torch.topk, NaN is the largest. Of equal values, the first comes first.
  const auto keyOf = [&](Index index) {
    const double value = values[index];
    return std::tuple(!std::isnan(value), std::isnan(value) ? 0 : -value, index);
  };
  values.resize(length);
  order.resize(length);
  std::vector<std::byte> top(k * width);
  for (Index row = firstRow; source < end; source += length * width, ++row) {
    for (Index done = 0; done < length; done += ElementReader::mostElements) {
      const Index count = std::min(length - done, ElementReader::mostElements);
      (void)convertElements(storedTypeOf(type),
                            job.arena.forReading(source + done * width, count * width, end),
                            ElementType::F64, &values[done], count);
    }
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + k, {}, keyOf);
    for (Index place = 0; place < k; ++place)
      (void)convertElements(StoredType::F64, &values[order[place]], type, &top[place * width], 1);
    constexpr Index indexWidth = sizeof(Index);
    file.write(layout.offsetOf(name + valuesSuffix) + row * k * width, top.data(), k * width);
    file.write(layout.offsetOf(name + indicesSuffix) + row * k * indexWidth, order.data(),
               k * indexWidth);
    job.world.reportProgress();
  }
}

} // namespace partita::runtime
