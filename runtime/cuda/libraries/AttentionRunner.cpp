// Dispatches on the implementation in a call.
#include "AttentionRunner.h"

#include "cuda/kernels/Operations.h"
#include "cuda/streams/Resources.h"
#include "cuda/streams/Settings.h"
#include "partita/runtime/cuda/Launch.h"

namespace partita::runtime::cuda {

Implementation::Kind AttentionRunner::kindOf(const Attention &call) {
  // The kernel takes all that cuDNN does, and the compiler leaves room for either.
  const Implementation::Kind chosen = call.implementation.kind;
  return chosen == Implementation::Cudnn && !settings().usesCudnn ? Implementation::TensorCoreKernel
                                                                  : chosen;
}

void AttentionRunner::prepare(const Attention &call, bool isBackward) {
  if (kindOf(call) == Implementation::TensorCoreKernel || kindOf(call) == Implementation::Cudnn)
    requireTensorCores("attention");
  if (kindOf(call) == Implementation::Cudnn)
    library.prepare(call, isBackward);
}

void AttentionRunner::attend(Queue &queue, const Attention &call, const AttentionOperands &operands,
                             const AttentionGradients &gradients) {
  // The kernels do not visit the scores that are hidden.
  if (gradients.bias != nullptr)
    check(
        cudaMemsetAsync(gradients.bias, 0,
                        pointCount(call.batch) * pointCount(call.rows) * call.keys * sizeof(float),
                        admitLaunch(queue)),
        "clear a tensor");
  const bool isForward = gradients.output == nullptr;
  switch (kindOf(call)) {
  case Implementation::ScalarKernel:
    return isForward ? attention(queue, call, operands)
                     : attentionGradient(queue, call, operands, gradients);
  case Implementation::TensorCoreKernel:
    return isForward ? flashAttention(queue, call, operands)
                     : flashAttentionGradient(queue, call, operands, gradients);
  case Implementation::FewRowsKernel:
    return isForward ? attendWithFewRows(queue, call, operands)
                     : attentionGradient(queue, call, operands, gradients);
  case Implementation::Cudnn:
    return library.run(queue, call, operands, gradients);
  }
}

} // namespace partita::runtime::cuda
