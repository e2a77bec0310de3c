// Parses a model's file, and says what the file is when it is not a model.
#include "LocalFunctions.h"
#include "partita/Model/Model.h"

#include <onnx/defs/parser.h>

using namespace mlir;

namespace partita::model {

namespace {
constexpr int64_t oldestOpset = 7;

struct Refusal {
  std::string problem, advice;
};

/// Recognises the files that are commonly mistaken for ONNX.
std::optional<Refusal> recogniseOtherFormat(StringRef contents) {
  constexpr const char *exportIt = "export the model with torch.onnx.export";
  if (contents.empty())
    return Refusal{"the file is empty", "download or export the model again"};
  if (contents.starts_with("version https://git-lfs"))
    return Refusal{"this is a Git LFS pointer, not the model", "fetch it with 'git lfs pull'"};
  if (contents.starts_with("PK\x03\x04") || contents.starts_with("\x80\x02") ||
      contents.starts_with("\x80\x04"))
    return Refusal{"this is a PyTorch checkpoint or another archive, not ONNX", exportIt};
  if (contents.substr(5).starts_with(StringRef("\0\0\0{", 4)))
    return Refusal{"this is a safetensors file, which holds weights but no graph", exportIt};
  if (contents.starts_with_insensitive("<!doctype") || contents.starts_with_insensitive("<html"))
    return Refusal{"this is a web page, not the model", "download the raw file"};
  if (contents.size() > static_cast<size_t>(std::numeric_limits<int>::max()))
    return Refusal{"an ONNX file cannot exceed 2 GiB", "export the model with external data"};
  return std::nullopt;
}

/// The textual syntax opens with a comment or a header, neither of which can open a `ModelProto`.
bool isText(StringRef contents, StringRef path) {
  return path.ends_with(".onnxtxt") || contents.ltrim().starts_with("#") ||
         contents.ltrim().starts_with("<");
}

std::optional<Refusal> parseProto(StringRef contents, StringRef path, onnx::ModelProto &proto) {
  if (isText(contents, path)) {
    const auto status = onnx::OnnxParser::Parse(proto, contents.str().c_str());
    if (!status.IsOK())
      return Refusal{"this is not valid ONNX text", status.ErrorMessage()};
  } else if (!proto.ParseFromString(std::string_view(contents)) || !proto.has_graph() ||
             proto.opset_import().empty()) {
    return Refusal{"this is not an ONNX model, or it is truncated",
                   "download or export the model again"};
  }
  if (proto.graph().sparse_initializer_size() > 0)
    return Refusal{"sparse initializers are not supported", "store them as dense tensors"};
  if (llvm::Error error = inlineLocalFunctions(proto))
    return Refusal{toString(std::move(error)),
                   "docs/reference/models.md gives the limits of a model"};
  return std::nullopt;
}
} // namespace

FailureOr<Model> Model::open(StringRef path, MLIRContext &context) {
  auto buffer = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                            /*RequiresNullTerminator=*/false);
  if (!buffer)
    return refuseFile(context, path, "cannot be read: " + buffer.getError().message(),
                      "give the path of an .onnx file");
  return parse((*buffer)->getBuffer(), path, context);
}

FailureOr<Model> Model::parse(StringRef contents, StringRef path, MLIRContext &context) {
  auto proto = std::make_shared<onnx::ModelProto>();
  std::optional<Refusal> refusal = recogniseOtherFormat(contents);
  try {
    if (!refusal)
      refusal = parseProto(contents, path, *proto);
  } catch (const std::exception &error) {
    refusal = Refusal{"the model is malformed", error.what()};
  }
  if (refusal)
    return refuseFile(context, path, refusal->problem, refusal->advice);

  llvm::Expected<Model> model = create(std::move(proto), path, context);
  if (!model)
    return refuseFile(context, path, toString(model.takeError()));
  if (model->opset < oldestOpset)
    return model->refuse("opset " + Twine(model->opset) + " is too old",
                         "convert the model to opset " + Twine(oldestOpset) +
                             " or later with onnx.version_converter");
  return std::move(*model);
}

} // namespace partita::model
