// Writes a line for each kernel that a process runs: its start and duration in nanoseconds, and its
// name. The driver loads this library when CUDA_INJECTION64_PATH names it.
#include <cupti.h>
#include <cxxabi.h>

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

std::FILE *output = nullptr;

void CUPTIAPI provideBuffer(std::uint8_t **buffer, std::size_t *bytes, std::size_t *mostRecords) {
  *bytes = std::size_t{1} << 20;
  *buffer = static_cast<std::uint8_t *>(std::malloc(*bytes));
  *mostRecords = 0;
}

void CUPTIAPI writeBuffer(CUcontext, std::uint32_t, std::uint8_t *buffer, std::size_t,
                          std::size_t validBytes) {
  CUpti_Activity *record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, validBytes, &record) == CUPTI_SUCCESS) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
      continue;
    // Later versions of this record only add fields at its end.
    const auto &kernel = *reinterpret_cast<const CUpti_ActivityKernel9 *>(record);
    char *demangled = abi::__cxa_demangle(kernel.name, nullptr, nullptr, nullptr);
    std::fprintf(output, "%" PRIu64 "\t%" PRIu64 "\t%s\n", kernel.start, kernel.end - kernel.start,
                 demangled ? demangled : kernel.name);
    std::free(demangled);
  }
  std::fflush(output);
  std::free(buffer);
}

/// A timed program is killed to spare it its checkpoint, so no flush at exit would run.
void flushForever() {
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    cuptiActivityFlushAll(0);
  }
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks for this name.
extern "C" int InitializeInjection() {
  const char *path = std::getenv("PARTITA_KERNEL_TIMES");
  output = path ? std::fopen(path, "w") : nullptr;
  if (output == nullptr) {
    std::fputs("error: PARTITA_KERNEL_TIMES must name a file that can be written\n", stderr);
    return 0;
  }
  CUptiResult status = cuptiActivityRegisterCallbacks(provideBuffer, writeBuffer);
  if (status == CUPTI_SUCCESS)
    status = cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  if (status != CUPTI_SUCCESS) {
    const char *reason = "unknown";
    cuptiGetResultString(status, &reason);
    std::fprintf(stderr, "error: CUPTI cannot record kernels: %s\n", reason);
    return 0;
  }
  std::thread(flushForever).detach();
  return 1;
}
