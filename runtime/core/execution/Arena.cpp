// The window holds either writes that are not yet uploaded or a copy for reading, never both.
#include "Arena.h"

#include "Copies.h"

#include <algorithm>

namespace partita::runtime {

Arena::Arena(Device &device, const Program &program, int pipelineRank, const OffloadFile *file)
    : device(device), file(file), layout(program.arenas[pipelineRank]),
      base(device.allocateArena(layout.arenaBytes)), scratch(base + layout.scratchOffset),
      host(file                   ? file->addresses().data()
           : layout.hostBytes > 0 ? device.allocateHostArena(layout.hostBytes)
                                  : base,
           layout.hostBytes),
      offsets(assignCopies(program, pipelineRank, host.data() - base)),
      copies(offsets.begin(), offsets.end()), touched(std::make_unique<bool[]>(program.slotCount)),
      window(device.sharesHostMemory() && !file ? 0 : windowBytes) {
  if (file)
    device.offloadTo(*file);
}

std::byte *Arena::address(int slot, Index microBatch) const {
  return base + copies[slot][microBatch % copies[slot].size()];
}

std::byte *Arena::forWriting(std::byte *target, Index bytes) {
  if (isInReach(target))
    return target;
  const Index offset = target - base;
  if (!isWindowWritten || offset != windowOffset + windowSize || windowSize + bytes > windowBytes) {
    flush();
    windowOffset = offset;
    isWindowWritten = true;
  }
  windowSize += bytes;
  return window.data() + (offset - windowOffset);
}

const std::byte *Arena::forReading(const std::byte *source, Index bytes, const std::byte *end) {
  if (isInReach(source))
    return source;
  const Index offset = source - base;
  if (isWindowWritten || offset < windowOffset || offset + bytes > windowOffset + windowSize) {
    flush();
    windowOffset = offset;
    windowSize = std::min<Index>(end - source, windowBytes);
    if (isOffloaded(source))
      file->read(window.data(), source, windowSize);
    else
      device.download(window.data(), source, windowSize);
  }
  return window.data() + (offset - windowOffset);
}

void Arena::write(std::byte *target, std::span<const std::byte> bytes) {
  for (Index done = 0; done < std::ssize(bytes); done += windowBytes) {
    const Index count = std::min(std::ssize(bytes) - done, windowBytes);
    std::copy_n(&bytes[done], count, forWriting(target + done, count));
  }
}

void Arena::read(const std::byte *source, std::span<std::byte> bytes) {
  for (Index done = 0; done < std::ssize(bytes); done += windowBytes) {
    const Index count = std::min(std::ssize(bytes) - done, windowBytes);
    std::copy_n(forReading(source + done, count, source + bytes.size()), count, &bytes[done]);
  }
}

bool Arena::isInReach(const std::byte *address) const {
  return isOffloaded(address) ? !file : device.sharesHostMemory();
}

bool Arena::isOffloaded(const std::byte *address) const {
  return address >= host.data() && address < host.data() + host.size();
}

void Arena::flush() {
  if (isWindowWritten && isOffloaded(base + windowOffset))
    file->write(base + windowOffset, window.data(), windowSize);
  else if (isWindowWritten && windowSize > 0)
    device.upload(base + windowOffset, window.data(), windowSize);
  windowSize = 0;
  isWindowWritten = false;
}

Step Arena::beginStep() {
  flush();
  Step step;
  step.device = &device;
  step.arena = base;
  step.scratch = scratch;
  step.copies = copies;
  step.touched = {touched.get(), copies.size()};
  std::ranges::fill(step.touched, false);
  return step;
}

} // namespace partita::runtime
