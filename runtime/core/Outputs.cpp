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

OutputWriter::OutputWriter(const Job &job, Dataset &data)
    : job(job), data(data), kept(choose(job)), layout(layOut()) {}

std::vector<OutputWriter::Kept> OutputWriter::choose(const Job &job) {
  const Options &options = job.options;
  std::vector<Kept> kept;
  for (const Port &port : job.program.outputs) {
    if (!options.outputs.empty() && !matchesAny(options.outputs, port.name))
      continue;
    const bool isLastPosition = options.keepsLastPosition && port.shape.size() >= 2;
    kept.push_back({&port, isLastPosition, port.shape.subspan(isLastPosition ? 1 : 0)});
    if (options.topK &&
        (!holdsFloats(port) || port.shape.empty() || port.shape.back() < *options.topK))
      throw badInput(std::format("--top-k {}: the output '{}' has samples of {} in the shape {}",
                                 *options.topK, port.name, nameOf(storedTypeOf(port.type)),
                                 printShape(port.shape)),
                     "it needs that many floats in the last dimension; --outputs chooses others");
  }
  if (options.keepsLastPosition && std::ranges::none_of(kept, &Kept::isLastPosition))
    throw badInput("--last-position: no output is samples x positions x features");
  return kept;
}

SafetensorsLayout OutputWriter::layOut() const {
  std::vector<SafetensorsLayout::Entry> entries;
  for (const Kept &output : kept) {
    const std::string name = output.port->name;
    std::vector<Index> shape = {data.sampleCount()};
    shape.insert(shape.end(), output.shape.begin(), output.shape.end());
    if (job.options.topK) {
      shape.back() = *job.options.topK;
      entries.push_back({name + indicesSuffix, ElementType::I64, shape});
    }
    entries.push_back({job.options.topK ? name + valuesSuffix : name, output.port->type, shape});
  }
  return {std::move(entries), "partita-outputs"};
}

/// Padding on the right is passed over, if the model takes a mask that shows it.
Index OutputWriter::lastPositionOf(Index sample, Index positions) {
  const std::span<const Port> inputs = job.program.inputs;
  const auto mask = std::ranges::find(inputs, std::string_view("attention_mask"), &Port::name);
  if (mask == inputs.end() || elementCount(mask->shape) != positions)
    return positions - 1;
  for (Index position = positions; position-- > 0;) {
    std::array<std::byte, sizeof(double)> element{};
    data.read(mask - inputs.begin(), sample, position, 1, element.data());
    if (element != decltype(element){})
      return position;
  }
  return positions - 1;
}

void OutputWriter::write(const File &file, Index microBatch, Index first, Index rows) {
  for (const Kept &output : kept) {
    const Port &port = *output.port;
    const Index sampleBytes = elementCount(port.shape) * bytesOf(port.type);
    const Index keptBytes = elementCount(output.shape) * bytesOf(port.type);
    const std::byte *samples = job.arena.address(port.slot, microBatch);
    if (!output.isLastPosition && !job.options.topK) {
      copy(samples, rows * sampleBytes, file, layout.offsetOf(port.name) + first * sampleBytes);
      continue;
    }
    for (Index row = 0; row < rows; ++row) {
      const Index position = output.isLastPosition ? lastPositionOf(first + row, port.shape[0]) : 0;
      const std::byte *source = samples + row * sampleBytes + position * keptBytes;
      if (job.options.topK)
        writeTop(output, source, file, first + row);
      else
        copy(source, keptBytes, file, layout.offsetOf(port.name) + (first + row) * keptBytes);
    }
  }
}

void OutputWriter::copy(const std::byte *source, Index bytes, const File &file,
                        Index offset) const {
  for (Index done = 0; done < bytes; done += Arena::windowBytes) {
    const Index count = std::min(bytes - done, Arena::windowBytes);
    file.write(offset + done, job.arena.forReading(source + done, count, source + bytes), count);
    job.world.reportProgress();
  }
}

void OutputWriter::writeTop(const Kept &output, const std::byte *source, const File &file,
                            Index sample) {
  const ElementType type = output.port->type;
  const std::string name = output.port->name;
  const Index k = job.options.topK.value_or(0), width = bytesOf(type), length = output.shape.back();
  const Index rowCount = elementCount(output.shape) / length;
  const std::byte *end = source + rowCount * length * width;
  // As in torch.topk, NaN is the largest. Of equal values, the first comes first.
  const auto keyOf = [&](Index index) {
    const double value = values[index];
    return std::tuple(!std::isnan(value), std::isnan(value) ? 0 : -value, index);
  };
  values.resize(length);
  order.resize(length);
  std::vector<std::byte> top(k * width);
  for (Index row = sample * rowCount; source < end; source += length * width, ++row) {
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
