// The machines that a job is planned for: plain values, from a preset, a file or this machine.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace partita {

/// Seconds as a function of size, from measurements. Sizes between two points are interpolated.
struct Curve {
  struct Point {
    double size, seconds;
    bool operator==(const Point &) const = default;
  };
  /// By rising size.
  std::vector<Point> points;

  bool operator==(const Curve &) const = default;
};

/// What one rank runs on. Rates are per second, and docs/reference/cost-model.md defines each
/// figure.
struct Device {
  std::string name;
  bool isGpu = false;
  /// CUDA's compute capability times ten, or 0 for a CPU.
  int64_t capability = 0;
  int64_t memoryBytes = 0;
  /// What the driver, the libraries and the runtime hold outside the arena, and what NCCL adds to
  /// that for each communicator.
  int64_t reservedBytes = 0, communicatorBytes = 0;
  /// The floating-point operations that a large matmul sustains, by its operands' type.
  double fp32Flops = 0, fp16Flops = 0, bf16Flops = 0;
  /// The same for 8-bit floats, or 0 if the device has none.
  double fp8Flops = 0;
  /// The data sheet's dense rate in half precision, which MFU refers to, or 0 if it is unknown.
  double peakHalfFlops = 0;
  /// Scalar operations of generated kernels.
  double scalarOperations = 0;
  /// The standard deviation of those rates among devices of this kind, as a share of them.
  double speedDeviation = 0;
  /// Fused attention's share of a large matmul's rate, for heads of size 64.
  double attentionEfficiency = 1;
  /// The rate of its backward pass, over that of its forward pass.
  double attentionBackwardRatio = 1;
  /// The cost of a score's softmax as that much more of a head, and that of a row as more keys.
  double attentionSoftmaxDepth = 24, attentionOverheadKeys = 0;
  /// The traffic for each score that it takes to make cuDNN's backward pass deterministic.
  double attentionScoreBytes = 4;
  /// The share of a library's rate that the runtime's own tensor-core kernels reach.
  double mmaEfficiency = 1;
  /// Sustained bytes, read and written together.
  double memoryBandwidth = 0;
  /// What a library's matmul streams, over that.
  double matmulBandwidthRatio = 1;
  /// Data that fits in the cache moves at the cache's bandwidth.
  double cacheBytes = 0, cacheBandwidth = 0;
  double launchSeconds = 0;
  /// The multiprocessors or threads that the tiles of a matmul are dealt to.
  int64_t processors = 1;
  /// The rows and columns of such a tile, and its fixed cost as that much more depth.
  int64_t tileRows = 1, tileColumns = 1;
  double tileOverheadDepth = 0;
  /// The multiply-adds for each element that a tile loads, below which loading sets its pace.
  double tileReuse = 0;
  /// For offload from a GPU: its share of the host's memory, the bandwidth of that share, and the
  /// bandwidth of the link between them.
  int64_t hostBytes = 0;
  double hostBandwidth = 0, hostLinkBandwidth = 0;
  /// For offload to disk. The default is an assumption: a rank's share of a few NVMe drives.
  double diskBandwidth = 2e9;

  [[nodiscard]] int64_t usableBytes(int64_t communicators = 0) const {
    return memoryBytes - reservedBytes - communicators * communicatorBytes;
  }
  bool operator==(const Device &) const = default;
};

struct Link {
  /// Sustained bytes per second, one way.
  double bandwidth = 0;
  /// Seconds for each hop.
  double latency = 0;
  /// The share of a device that a transfer takes from the kernels which run beside it.
  double interference = 0;
  bool operator==(const Link &) const = default;
};

/// By the number of devices that take part.
using Curves = std::map<int64_t, Curve>;

struct Node {
  Device device;
  int64_t devices = 1;
  /// From each device to the others of its node.
  Link link;
  /// From the node to other nodes, shared by its devices.
  Link network;
  /// The most of the network's bandwidth that one device reaches.
  double adapterBandwidth = 0;
  /// Seconds to start a transfer, however few its hops.
  double transferStartSeconds = 0;
  /// Transfers among the node's devices, by the name of their kind and by bytes, if measured.
  std::map<std::string, Curves, std::less<>> transfers;

  bool operator==(const Node &) const = default;
};

struct Cluster {
  /// For messages, such as "16 x H100-80GB".
  std::string description;
  /// One entry for each machine. Ranks fill them in order.
  std::vector<Node> nodes;
  /// Whether `partita calibrate` measured the figures.
  bool calibrated = false;

  [[nodiscard]] int64_t deviceCount() const {
    int64_t count = 0;
    for (const Node &node : nodes)
      count += node.devices;
    return count;
  }
  [[nodiscard]] bool hasGpus() const { return nodes.front().device.isGpu; }
};

} // namespace partita
