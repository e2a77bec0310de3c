// Finds and reads the bytes of a stored tensor, in the protobuf or in an external file.
#include "partita/Model/Model.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <onnx/onnx_pb.h>

using namespace mlir;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

namespace partita::model {

namespace {
llvm::Error complain(const Initializer &tensor, const Twine &problem) {
  return llvm::createStringError("tensor '" + tensor.name + "' " + problem);
}

uint64_t byteCount(const Initializer &tensor) {
  return llvm::divideCeil(elementCount(tensor.shape) * bitsOf(tensor.type), 8);
}

bool isPacked(const Initializer &tensor) { return bitsOf(tensor.type) % 8 != 0; }

/// Gives each element a byte. The first of a packed byte is in its lowest bits.
Bytes unpack(const Initializer &tensor, StringRef packed) {
  const unsigned bits = bitsOf(tensor.type);
  std::string bytes(elementCount(tensor.shape), '\0');
  for (auto [i, byte] : llvm::enumerate(bytes))
    byte = static_cast<char>(packed.bytes_begin()[i * bits / 8] >> (i * bits % 8));
  return llvm::MemoryBuffer::getMemBufferCopy(bytes);
}

/// Calls `use` on the repeated field that holds elements of this type when `raw_data` does not.
template <class Use> auto withTypedField(const Initializer &tensor, Use use) {
  switch (tensor.type) {
  case DataType::Float:
    return use(tensor.proto->float_data());
  case DataType::Double:
    return use(tensor.proto->double_data());
  case DataType::Int64:
    return use(tensor.proto->int64_data());
  case DataType::UInt32:
  case DataType::UInt64:
    return use(tensor.proto->uint64_data());
  default:
    return use(tensor.proto->int32_data());
  }
}

/// With links resolved. Empty if there is no such file.
std::string realPath(const Twine &name) {
  SmallString<256> resolved;
  return fs::real_path(name, resolved) ? "" : resolved.str().str();
}

bool isInside(StringRef file, StringRef folder) {
  return !folder.empty() && file.consume_front(folder.rtrim('/')) && file.starts_with("/");
}

/// A model may come from anyone, so it gets to read only its own folder. If the model is a link, as
/// in the Hugging Face cache, the folder that it points into counts as well.
llvm::Error locateData(Initializer &tensor, StringRef location, StringRef modelPath) {
  if (location.empty() || location.contains('\0') || path::is_absolute(location) ||
      llvm::is_contained(llvm::make_range(path::begin(location), path::end(location)), ".."))
    return complain(tensor, "has its data at '" + location +
                                "', but external data must lie in or below the model's folder");
  const std::string folder =
      path::has_parent_path(modelPath) ? path::parent_path(modelPath).str() : std::string(".");
  const std::string realFolder = path::parent_path(realPath(modelPath)).str();
  tensor.dataPath = (folder + "/" + location).str();
  std::string found = realPath(tensor.dataPath);
  if (found.empty() && !realFolder.empty())
    found = realPath(realFolder + "/" + location);
  tensor.present = !found.empty();
  if (!tensor.present)
    return llvm::Error::success();
  if (!isInside(found, realFolder) && !isInside(found, realPath(folder)))
    return complain(tensor, "has its data at '" + location + "', a link to '" + found +
                                "' outside the model's folder; put the two files together");
  tensor.dataPath = found;
  return llvm::Error::success();
}

llvm::Error describeExternal(Initializer &tensor, StringRef modelPath) {
  StringRef location;
  uint64_t length = byteCount(tensor);
  for (const onnx::StringStringEntryProto &entry : tensor.proto->external_data()) {
    const StringRef value = entry.value();
    if (entry.key() == "location")
      location = value;
    if ((entry.key() == "offset" && value.getAsInteger(10, tensor.offset)) ||
        (entry.key() == "length" && value.getAsInteger(10, length)))
      return complain(tensor, "has the external " + entry.key() + " '" + value + "'");
  }
  if (llvm::Error error = locateData(tensor, location, modelPath))
    return error;
  if (isSupported(tensor.type) && length != byteCount(tensor))
    return complain(tensor, llvm::formatv("of shape {0} needs {1} bytes but has {2}",
                                          spell(tensor.shape), byteCount(tensor), length));
  if (!tensor.present)
    return llvm::Error::success();
  uint64_t size = 0;
  if (!fs::is_regular_file(tensor.dataPath) || fs::file_size(tensor.dataPath, size))
    return complain(tensor, "has its data in '" + tensor.dataPath + "', which is not a file");
  if (tensor.offset > size || length > size - tensor.offset)
    return complain(tensor, llvm::formatv("needs {0} bytes at offset {1} of '{2}', which has only "
                                          "{3}: it is truncated, or a Git LFS pointer",
                                          length, tensor.offset, tensor.dataPath, size));
  return llvm::Error::success();
}
} // namespace

llvm::Expected<Initializer> Initializer::describe(const onnx::TensorProto &proto,
                                                  StringRef modelPath) {
  Initializer tensor{.name = proto.name(),
                     .type = static_cast<DataType>(proto.data_type()),
                     .shape = Shape(proto.dims().begin(), proto.dims().end()),
                     .proto = &proto};
  const std::optional<int64_t> count = checkedElementCount(tensor.shape);
  if (!count)
    return complain(tensor, "has the impossible shape " + spell(tensor.shape));
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    if (llvm::Error error = describeExternal(tensor, modelPath))
      return error;
    return tensor;
  }
  const int64_t fieldCount = isPacked(tensor) ? static_cast<int64_t>(byteCount(tensor)) : *count;
  const bool complete =
      proto.has_raw_data()
          ? proto.raw_data().size() == byteCount(tensor)
          : withTypedField(tensor, [&](const auto &field) { return field.size() == fieldCount; });
  if (isSupported(tensor.type) && !complete)
    return complain(tensor, "holds data that does not match its shape " + spell(tensor.shape));
  return tensor;
}

llvm::Expected<Bytes> Initializer::read() const {
  if (!isSupported(type))
    return complain(*this, "has elements of " + nameOf(type) + ", which is not supported");
  if (!dataPath.empty() && isPacked(*this))
    return complain(*this, "has elements of " + nameOf(type) + ", which cannot be external data");
  if (!dataPath.empty()) {
    auto slice = llvm::MemoryBuffer::getFileSlice(dataPath, byteCount(*this), offset);
    if (!slice)
      return complain(*this, "has its data in '" + dataPath +
                                 "', which cannot be read: " + slice.getError().message());
    return std::move(*slice);
  }
  if (proto->has_raw_data())
    return isPacked(*this) ? unpack(*this, proto->raw_data())
                           : llvm::MemoryBuffer::getMemBuffer(proto->raw_data(), "", false);
  // Narrow elements sit in the low bytes of their fields.
  std::string packed;
  withTypedField(*this, [&, width = bytesOf(type)](const auto &field) {
    for (const auto &element : field)
      packed.append(reinterpret_cast<const char *>(&element), width);
  });
  return isPacked(*this) ? unpack(*this, packed) : llvm::MemoryBuffer::getMemBufferCopy(packed);
}

Bytes Initializer::readIfPresent() const {
  return present ? llvm::expectedToOptional(read()).value_or(nullptr) : nullptr;
}

} // namespace partita::model
