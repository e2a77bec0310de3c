// ONNX's element types: their names, their bytes and the types that stand for them in the IR.
#pragma once

#include "mlir/IR/BuiltinTypes.h"

#include <limits>
#include <string>

namespace partita::model {

/// Any element, exactly: one type serves for folding both floats and 64-bit integers.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

/// The values of `TensorProto.DataType`. Those without a name here are not supported.
enum class DataType : int32_t {
  Undefined = 0,
  Float = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Double = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
};

bool isSupported(DataType type);
/// Floats of 16 bits or more, which can be trained.
bool isFloating(DataType type);
/// Floats of 8 bits or fewer, and integers of fewer: what only quantized models store.
bool isNarrow(DataType type);
bool isUnsigned(DataType type);
std::string nameOf(DataType type);
/// Empty for a type that is narrow or not supported.
llvm::StringRef safetensorsNameOf(DataType type);
/// The reverse, which is `Undefined` for any other name.
DataType typeInSafetensors(llvm::StringRef name);
/// In memory, where no two elements share a byte.
size_t bytesOf(DataType type);
/// In a model's file.
unsigned bitsOf(DataType type);
/// Null for integers.
const llvm::fltSemantics *semanticsOf(DataType type);

/// The type that the IR computes in: `Float` for smaller floats, and a wider signed one for
/// unsigned or narrow integers. `Int64` holds the bits of `UInt64`.
DataType widened(DataType type);
/// The IR's type of the same size. Null for a type that is unsigned, narrow or not supported.
mlir::Type elementTypeFor(DataType type, mlir::MLIRContext *context);

Number readElement(DataType type, llvm::StringRef bytes, size_t index);
/// Not for narrow types.
std::string writeElements(DataType type, llvm::ArrayRef<Number> elements);
/// Rounds to nearest where `to` is the narrower float.
std::string convertElements(llvm::StringRef bytes, DataType from, DataType to);

} // namespace partita::model
