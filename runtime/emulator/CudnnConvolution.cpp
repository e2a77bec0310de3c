// The convolutions of the stand-in for cuDNN, as plain loops.
#include "CudnnEngine.h"
#include "Machine.h"
#include "Strided.h"

namespace partita::runtime::cuda {
namespace {

using namespace emulator;

void validate(const ConvolutionGraph &graph) {
  const std::size_t sides = graph.stride.size();
  require(sides == 2 || sides == 3, "two or three sides");
  require(graph.input.sizes[1] % graph.filter.sizes[1] == 0 &&
              graph.output.sizes[1] == graph.filter.sizes[0],
          "channels that fit the filter");
  for (std::size_t side = 0; side < sides; ++side) {
    const Index room = graph.input.sizes[2 + side] + graph.paddingBefore[side] +
                       graph.paddingAfter[side] -
                       (graph.filter.sizes[2 + side] - 1) * graph.dilation[side] - 1;
    require(graph.paddingBefore[side] >= 0 && graph.paddingAfter[side] >= 0 && room >= 0 &&
                graph.output.sizes[2 + side] == room / graph.stride[side] + 1,
            "an output whose size follows from the padding");
  }
}

/// Pairs of an input position and an output position, for each tap of the filter.
std::vector<std::vector<std::pair<Index, Index>>> pairsOf(const ConvolutionGraph &graph) {
  std::vector<std::vector<std::pair<Index, Index>>> taps{{{0, 0}}};
  for (std::size_t side = 0; side < graph.stride.size(); ++side) {
    const Index inputs = graph.input.sizes[2 + side], outputs = graph.output.sizes[2 + side];
    decltype(taps) longer;
    for (const auto &pairs : taps)
      for (Index tap = 0; tap < graph.filter.sizes[2 + side]; ++tap) {
        longer.emplace_back();
        for (const auto &[from, to] : pairs)
          for (Index place = 0; place < outputs; ++place)
            if (const Index under = place * graph.stride[side] + tap * graph.dilation[side] -
                                    graph.paddingBefore[side];
                under >= 0 && under < inputs)
              longer.back().emplace_back(from * inputs + under, to * outputs + place);
      }
    taps = std::move(longer);
  }
  return taps;
}

void convolve(const ConvolutionGraph &graph, std::span<const void *const> tensors) {
  using enum ConvolutionTensor;
  const std::array views{Strided{graph.type, tensors[0], graph.input},
                         Strided{graph.type, tensors[1], graph.filter},
                         Strided{graph.type, tensors[2], graph.output}};
  const auto computed = static_cast<std::size_t>(graph.computes);
  std::array<std::vector<float>, 3> dense;
  for (std::size_t index = 0; index < views.size(); ++index)
    dense[index] =
        index == computed ? std::vector<float>(views[index].count()) : views[index].read();

  const Index samples = graph.input.sizes[0], inputs = graph.input.sizes[1];
  const Index outputs = graph.output.sizes[1], width = graph.filter.sizes[1];
  const auto taps = pairsOf(graph);
  for (Index image = 0; image < samples * outputs; ++image)
    for (Index c = 0; c < width; ++c) {
      const Index o = image % outputs, channel = o / (outputs / (inputs / width)) * width + c;
      float *x =
          &dense[0][(image / outputs * inputs + channel) * views[0].count() / samples / inputs];
      float *y = &dense[2][image * views[2].count() / samples / outputs];
      float *w = &dense[1][(o * width + c) * taps.size()];
      for (const auto &pairs : taps) {
        for (const auto &[from, to] : pairs)
          if (graph.computes == Output)
            y[to] += x[from] * *w;
          else if (graph.computes == Input)
            x[from] += y[to] * *w;
          else
            *w += x[from] * y[to];
        ++w;
      }
    }
  views[computed].write(dense[computed]);
}

} // namespace

class Cudnn::Library {};

Cudnn::Cudnn(std::string_view /*describedGpu*/) {}

Cudnn::~Cudnn() = default;

Index Cudnn::version() { return machine().cudnnVersion; }

Engine Cudnn::build(const ConvolutionGraph &graph, Index mostWorkspace) {
  validate(graph);
  constexpr Index workspaceBytes = 4096;
  if (mostWorkspace < workspaceBytes)
    throw failure("cuDNN could not build this convolution");
  return engineOf(workspaceBytes, graph.alignment,
                  [graph](std::span<const void *const> tensors) { convolve(graph, tensors); });
}

} // namespace partita::runtime::cuda
