// Any data is either read or refused as bad input. The first byte chooses the format. In a token
// file, the second is the length of the tokens, and the index follows those.
#include "core/data/Dataset.h"
#include "formats/Safetensors.h"
#include "formats/data/Npy.h"
#include "formats/data/TokenFile.h"
#include "partita/runtime/Error.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>

namespace partita::runtime {
namespace {

class Folder {
public:
  Folder() {
    if (!mkdtemp(path.data()))
      std::abort();
  }
  Folder(const Folder &) = delete;
  Folder &operator=(const Folder &) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  [[nodiscard]] std::string write(const std::string &name, std::string_view contents) const {
    const File file(path + "/" + name, File::Mode::UpdateOrCreate);
    file.writeText(0, contents);
    file.truncate(std::ssize(contents));
    return file.path();
  }

  std::string path = std::filesystem::temp_directory_path() / "partita-fuzz-XXXXXX";
};

/// Reads it as a program would whose input has just its shape.
void readAsInput(const std::string &path, const StoredTensor &tensor, ElementType type) {
  constexpr Index mostRead = 64;
  constexpr std::array<Index, 1> sequence = {3};
  const bool isFlat = tensor.shape.size() < 2 || std::ranges::count(tensor.shape, 0) > 0;
  const std::span<const Index> shape = isFlat ? sequence : std::span(tensor.shape).subspan(1);
  const Port port{
      tensor.name.c_str(), nullptr, type, 0, shape, type == ElementType::I64 ? 50 : 0, false};
  Dataset data(path, {&port, 1});
  data.fingerprint();
  std::array<std::byte, mostRead * sizeof(double)> target{};
  const Index count = std::min(elementCount(shape), mostRead);
  for (const Index sample : {Index{0}, data.sampleCount() - 1})
    data.read(0, sample, elementCount(shape) - count, count, target.data());
}

void readData(std::uint8_t choice, std::string_view contents) {
  static const Folder folder;
  const auto type = static_cast<ElementType>(choice / 3 % (static_cast<int>(ElementType::F64) + 1));
  if (choice % 3 == 0) {
    const std::string path = folder.write("data.safetensors", contents);
    for (const auto &[name, tensor] : readSafetensors(path).tensors)
      readAsInput(path, tensor, type);
  } else if (choice % 3 == 1) {
    readAsInput(folder.path, readNpy(folder.write("x.npy", contents), "x"), type);
  } else {
    const std::string_view tokens = contents.substr(1, static_cast<std::uint8_t>(contents[0]));
    (void)folder.write("book.idx", contents.substr(1 + tokens.size()));
    const std::string path = folder.write("book.bin", tokens);
    readAsInput(path, readTokenFile(folder.path + "/book"), type);
  }
}

} // namespace
} // namespace partita::runtime

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t *data, std::size_t size) {
  using namespace partita::runtime;
  try {
    if (size >= 2)
      readData(data[0], {reinterpret_cast<const char *>(data) + 1, size - 1});
  } catch (const Error &error) {
    if (error.status() != ExitStatus::BadInput)
      throw;
  }
  return 0;
}
