// What hand-written kernels do. `Device` documents those that bear the name of one of its calls.
#pragma once

#include "partita/runtime/Calls.h"

namespace partita::runtime::cuda {

class Queue;

void castToFp8(Queue &queue, const Fp8Cast &call, const void *source, void *plain, void *transposed,
               float *scale);
void groupedGemm(Queue &queue, const GroupedGemm &call, const void *a, const Index *indices,
                 const void *b, void *c);
void groupedGemmGradient(Queue &queue, const GroupedGemm &call, const void *a, const Index *indices,
                         const void *c, void *b, bool accumulate);
void convolvePlainly(Queue &queue, const Convolution &call, const void *first, const void *second,
                     void *result);
/// Transposes each of `count` dense matrices of F32 or a half type.
void transpose(Queue &queue, ElementType type, Index count, Index rows, Index columns,
               const void *source, void *target);
void pooling(Queue &queue, const Pooling &call, const void *input, void *output);
void poolingGradient(Queue &queue, const Pooling &call, const void *input, const void *output,
                     const void *outputGradient, void *inputGradient);
void scatter(Queue &queue, const Scatter &call, const void *updates, const Index *indices,
             void *target, bool accumulate);
void scan(Queue &queue, const Scan &call, const void *source, void *target);

void attention(Queue &queue, const Attention &call, const AttentionOperands &operands);
void attentionGradient(Queue &queue, const Attention &call, const AttentionOperands &operands,
                       const AttentionGradients &gradients);
/// The forward pass for few rows of whole, aligned vectors, without dropout or segments.
void attendWithFewRows(Queue &queue, const Attention &call, const AttentionOperands &operands);
/// Both passes on tensor cores. Both gradients leave that of the bias alone where a key is hidden.
void flashAttention(Queue &queue, const Attention &call, const AttentionOperands &operands);
void flashAttentionGradient(Queue &queue, const Attention &call, const AttentionOperands &operands,
                            const AttentionGradients &gradients);

/// `terms` is a dense [parts, samples, keyHeads, visibleKeys, head dimension]. The other keys get
/// zeros.
struct PartialGradients {
  ElementType type;
  Index parts, samples, keyHeads, keys, visibleKeys, headDim;
  const void *terms;
  void *target;
  AttentionStrides strides;
};
void sumPartialGradients(Queue &queue, const PartialGradients &sum);

/// With numbers in [-1, 1).
void fillRandomly(Queue &queue, ElementType type, void *data, Index count, Index seed);
/// To BF16, which holds an fp8 number times a power of two exactly.
void widenFp8(Queue &queue, ElementType type, const void *source, const float *scale, void *target,
              Index count);
void multiplyPlainly(Queue &queue, const Gemm &call, const void *a, const void *b, void *c,
                     bool accumulate);

/// The largest difference, and the largest expected magnitude, in a share of two tensors.
struct Distance {
  double difference, magnitude;
};
constexpr Index distanceCount = 8192;
void measureDistances(Queue &queue, ElementType type, const void *actual, const void *expected,
                      Index count, Distance *distances);

} // namespace partita::runtime::cuda
