// Both results start with equal contents, and all their elements are compared, so a library that
// writes between the rows of a strided result fails too.
#include "Trials.h"

#include "cuda/kernels/Operations.h"
#include "cuda/streams/Settings.h"
#include "partita/runtime/Scalars.h"
#include "partita/runtime/cuda/Launch.h"

#include <format>
#include <limits>

namespace partita::runtime::cuda {
namespace {

/// A few roundings of the result, or the drift of a long sum in F32.
double toleranceOf(ElementType operands, ElementType result) {
  if (result == ElementType::BF16 || result == ElementType::F16)
    return result == ElementType::BF16 ? 0x1p-6 : 0x1p-9;
  // Tensor cores sum runs of fp8 products in fewer bits than F32 has.
  if (isFp8(operands) || (operands == ElementType::F32 && settings().allowsTf32))
    return 0x1p-9;
  return result == ElementType::F64 ? 1e-12 : 1e-4;
}

const char *nameOf(ElementType type) {
  return isFp8(type)                 ? "fp8"
         : type == ElementType::BF16 ? "bf16"
         : type == ElementType::F16  ? "fp16"
         : type == ElementType::F32  ? "fp32"
                                     : "fp64";
}

Index lastOf(const Loops &loops, const PerLoop &strides) {
  Index last = 0;
  for (int loop = 0; loop < loops.count; ++loop)
    last += (loops.sizes[loop] - 1) * strides[loop];
  return last;
}

Index extentOf(const Gemm &call, const MatrixStrides &strides, Index rows, Index columns) {
  return lastOf(call.batch, strides.batch) + (rows - 1) * strides.row +
         (columns - 1) * strides.column + 1;
}

Index extentOf(const Attention &call, const AttentionStrides &strides, Index width) {
  return lastOf(call.batch, strides.batch) + lastOf(call.rows, strides.rows) +
         (call.keys - 1) * strides.key + width;
}

} // namespace

Trials::Trials(Device &device) : device(device), queue(queueOf(device)) {}

Trials::Tensor Trials::draw(ElementType type, Index count, Index seed, Index shift) {
  count = std::max<Index>(count, 1);
  Tensor tensor{type, count, allocateOnDevice(shift + count * bytesOf(type), "the self-test"), {}};
  tensor.data = tensor.memory.get() + shift;
  fillRandomly(queue, type, tensor.data, count, seed);
  return tensor;
}

template <class T> Trials::Tensor Trials::upload(ElementType type, const std::vector<T> &elements) {
  const Index bytes = std::ssize(elements) * bytesOf(type);
  Tensor tensor{type, std::ssize(elements), allocateOnDevice(bytes + 1, "the self-test"), {}};
  tensor.data = tensor.memory.get();
  device.upload(tensor.data, elements.data(), bytes);
  return tensor;
}

double Trials::errorOf(const Tensor &actual, const Tensor &expected) {
  std::vector<Distance> distances(distanceCount);
  std::byte *workspace = static_cast<std::byte *>(workspaceOf(queue));
  measureDistances(queue, actual.type, actual.data, expected.data, actual.count,
                   reinterpret_cast<Distance *>(workspace));
  device.download(distances.data(), workspace, distanceCount * sizeof(Distance));
  Verdict difference{};
  double magnitude = std::numeric_limits<double>::min();
  for (const Distance &distance : distances) {
    difference.raiseError(distance.difference);
    magnitude = std::max(magnitude, distance.magnitude);
  }
  return difference.error / magnitude;
}

DeviceMemory Trials::equip(Implementation &implementation) {
  DeviceMemory workspace = allocateOnDevice(implementation.workspaceBytes + 1, "the self-test");
  implementation.workspace = workspace.get();
  return workspace;
}

void Trials::multiplyForReference(Gemm call, const Tensor &a, const Tensor &b, const Tensor &c,
                                  bool accumulate) {
  if (!isFp8(call.operandType))
    return multiplyPlainly(queue, call, a.data, b.data, c.data, accumulate);
  call.operandType = ElementType::BF16;
  const Tensor left = draw(call.operandType, a.count, 0),
               right = draw(call.operandType, b.count, 0);
  widenFp8(queue, a.type, a.data, call.fp8.aScale, left.data, a.count);
  widenFp8(queue, b.type, b.data, call.fp8.bScale, right.data, b.count);
  multiplyPlainly(queue, call, left.data, right.data, c.data, accumulate);
  // The widened operands are about to be freed.
  device.synchronize();
}

Verdict Trials::tryMatmul(Gemm call, const Misalignments &shifts, bool accumulate) {
  const Tensor a = draw(call.operandType, extentOf(call, call.a, call.m, call.k), 1, shifts[0]);
  const Tensor b = draw(call.typeOfB(), extentOf(call, call.b, call.k, call.n), 2, shifts[1]);
  const Index extent = extentOf(call, call.c, call.m, call.n);
  const Tensor actual = draw(call.resultType, extent, 3, shifts[2]);
  const Tensor expected = draw(call.resultType, extent, 3);
  Epilogue &epilogue = call.epilogue;
  const Index saved = epilogue.preActivation != nullptr ? extent : 0;
  const Tensor bias = draw(call.resultType, call.n, 4);
  const Tensor actualInput = draw(call.resultType, saved, 5),
               expectedInput = draw(call.resultType, saved, 5);
  const auto withInput = [&](const Tensor &input) {
    epilogue = {epilogue.activation, epilogue.bias ? bias.data : nullptr,
                saved ? input.data : nullptr};
    return call;
  };
  const Tensor scales = upload(ElementType::F32, std::vector{4.0F, 0.125F});
  const auto *scale = reinterpret_cast<const float *>(scales.data);
  call.fp8 = {call.fp8.bType, scale, scale + 1};
  gemmRunner.multiply(queue, withInput(actualInput), a.data, b.data, actual.data, accumulate);
  multiplyForReference(withInput(expectedInput), a, b, expected, accumulate);
  constexpr std::array activations{"", ", with GELU", ", with GELU's gradient"};
  Verdict verdict{std::format("cuBLASLt, {} x {} x {} in {}{}{}{}", call.m, call.n, call.k,
                              nameOf(call.operandType), accumulate ? ", added" : "",
                              epilogue.bias ? ", with a bias" : "",
                              activations[static_cast<int>(epilogue.activation)]),
                  errorOf(actual, expected), toleranceOf(call.operandType, call.resultType)};
  verdict.raiseError(errorOf(actualInput, expectedInput));
  return verdict;
}

Verdict Trials::tryGroupedMatmul(GroupedGemm call, bool isGradient) {
  // Some rows belong to no group.
  std::vector<Index> choices(call.rows);
  for (Index row = 0; row < call.rows; ++row)
    choices[row] = static_cast<Index>(uniform(row) * static_cast<float>(call.groups + 1));
  const Tensor indices = upload(ElementType::I64, choices);
  const Tensor workspace =
      upload(ElementType::I64, std::vector<Index>(call.rows + call.groups + 1));
  call.workspace = reinterpret_cast<Index *>(workspace.data);
  const Index matrices = call.groups * call.k * call.n, outputs = call.rows * call.n;
  const Tensor a = draw(call.operandType, call.rows * call.k, 1);
  const Tensor other = draw(call.operandType, isGradient ? outputs : matrices, 2);
  const auto computeBy = [&](Implementation::Kind implementation) {
    Tensor result = draw(call.resultType, isGradient ? matrices : outputs, 3);
    const auto *groups = reinterpret_cast<const Index *>(indices.data);
    call.implementation = implementation;
    if (isGradient)
      groupedGemmGradient(queue, call, a.data, groups, other.data, result.data, true);
    else
      groupedGemm(queue, call, a.data, groups, other.data, result.data);
    return result;
  };
  const Tensor actual = computeBy(call.implementation);
  return {std::format("tensor cores, a grouped product{} of {} x {} x {} in {}",
                      isGradient ? "'s gradient" : "", call.rows, call.n, call.k,
                      nameOf(call.operandType)),
          errorOf(actual, computeBy(Implementation::ScalarKernel)),
          toleranceOf(call.operandType, call.resultType)};
}

Verdict Trials::tryConvolution(Convolution call) {
  const DeviceMemory workspace = equip(call.implementation);
  std::vector<Index> counts{call.batch * call.inputChannels,
                            call.outputChannels * call.inputChannels,
                            call.batch * call.outputChannels};
  for (int side = 0; side < call.window.rank; ++side) {
    counts[0] *= call.window.input[side];
    counts[1] *= call.window.size[side];
    counts[2] *= call.window.output[side];
  }
  const auto computed = static_cast<int>(call.computes);
  const auto tensor = [&](int place) {
    return draw(call.type, call.groups * counts[place], place);
  };
  const Tensor first = tensor(computed == 0 ? 1 : 0), second = tensor(computed == 2 ? 1 : 2);
  const Tensor actual = tensor(computed), expected = tensor(computed);
  convolutionRunner.convolve(queue, call, first.data, second.data, actual.data);
  convolvePlainly(queue, call, first.data, second.data, expected.data);
  constexpr std::array names{"input", "filter", "output"};
  return {std::format("cuDNN, the {} of a convolution from {} to {} channels in {}",
                      names[computed], call.groups * call.inputChannels,
                      call.groups * call.outputChannels, nameOf(call.type)),
          errorOf(actual, expected), toleranceOf(call.type, call.type)};
}

Verdict Trials::tryAttention(Attention call, const AttentionOperands &given,
                             const AttentionGradients &wanted) {
  // Each mask that the call has is a plausible one: three records, a window, a quarter of padding.
  const Index last = std::max(call.rows.count - 1, 0), keys = call.keys;
  const Index positions = call.rows.count == 0 ? 1 : call.rows.sizes[last];
  const auto along = [&](Index count, auto valueAt) {
    std::vector<decltype(valueAt(0))> values;
    for (Index place = 0; place < count; ++place)
      values.push_back(valueAt(place));
    return upload(sizeof values[0] == 4 ? ElementType::F32 : ElementType::I64, values);
  };
  const Tensor ends = along(positions, [&](Index p) { return p + 1 + keys - positions; });
  const Tensor begins = along(positions, [&](Index p) { return p - positions / 2; });
  const Tensor draws = along(positions, [&](Index p) { return p * keys; });
  const Tensor segments = along(std::max(positions, keys), [&](Index p) { return 3 * p / keys; });
  const Tensor padding = along(keys, [&](Index key) {
    return key < keys - keys / 4 ? uniform(key) : std::numeric_limits<float>::lowest();
  });
  AttentionStrides byPosition{};
  byPosition.rows[last] = 1;
  call.keyEnd = call.keyBegin = call.draws = call.rowSegment = byPosition;
  call.bias = call.keySegment = {{}, {}, 1};
  const auto ifGiven = []<class T>(const T *pointer, const Tensor &tensor) {
    return pointer != nullptr ? reinterpret_cast<const T *>(tensor.data) : nullptr;
  };

  const bool isBackward = wanted.output != nullptr;
  const auto tensor = [&](const AttentionStrides &strides, Index width, Index seed) {
    return draw(call.type, extentOf(call, strides, width), seed);
  };
  const Tensor query = tensor(call.query, call.headDim, 1), key = tensor(call.key, call.headDim, 2);
  const Tensor value = tensor(call.value, call.valueHeadDim, 3);
  const Tensor slope = tensor(call.outputGradient, call.valueHeadDim, 4);
  const DeviceMemory workspace = equip(call.implementation);
  Attention plain = call;
  plain.implementation.kind = Implementation::ScalarKernel;
  const auto computeBy = [&](const Attention &chosen) {
    std::vector<Tensor> own;
    own.push_back(tensor(call.output, call.valueHeadDim, 0));
    own.push_back(draw(ElementType::F32, extentOf(call, call.logSumExp, 1), 0));
    const AttentionOperands operands{query.data,
                                     key.data,
                                     value.data,
                                     ifGiven(given.keyEnd, ends),
                                     ifGiven(given.bias, padding),
                                     ifGiven(given.draws, draws),
                                     own[0].data,
                                     reinterpret_cast<float *>(own[1].data),
                                     ifGiven(given.keyBegin, begins),
                                     ifGiven(given.rowSegment, segments),
                                     ifGiven(given.keySegment, segments)};
    attentionRunner.attend(queue, isBackward ? plain : chosen, operands, {});
    if (!isBackward)
      return own;
    own.push_back(tensor(call.queryGradient, call.headDim, 0));
    own.push_back(tensor(call.keyGradient, call.headDim, 0));
    own.push_back(tensor(call.valueGradient, call.valueHeadDim, 0));
    own.push_back(draw(ElementType::F32, extentOf(call, call.biasGradient, 1), 0));
    attentionRunner.attend(queue, chosen, operands,
                           {slope.data, own[2].data, own[3].data, own[4].data,
                            wanted.bias ? reinterpret_cast<float *>(own[5].data) : nullptr});
    return own;
  };
  const std::vector<Tensor> actual = computeBy(call), expected = computeBy(plain);

  const Implementation::Kind kind = AttentionRunner::kindOf(call);
  // Tensor cores also round the probabilities and their gradients.
  Verdict verdict{std::format("{}, attention{} over {} keys of head dimension {} in {}",
                              kind == Implementation::Cudnn           ? "cuDNN"
                              : kind == Implementation::FewRowsKernel ? "split keys"
                                                                      : "tensor cores",
                              isBackward ? "'s gradient" : "", keys, call.headDim,
                              nameOf(call.type)),
                  0, 2 * toleranceOf(call.type, call.type)};
  for (std::size_t index = 0; index < actual.size(); ++index)
    verdict.raiseError(errorOf(actual[index], expected[index]));
  return verdict;
}

} // namespace partita::runtime::cuda
