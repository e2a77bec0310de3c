// Which device each rank of a mesh runs on, and what the links between them carry.
#pragma once

#include "partita/Cost/CostModel.h"

namespace partita {

struct TransferCost {
  double seconds = 0;
  /// The share of the device that it takes from kernels beside it.
  double interference = 0;
  bool leavesNode = false;
  /// Copies to and from the host take turns with the kernels that it runs.
  bool usesHost = false;
};

class Topology {
public:
  Topology(const Cluster &cluster, const Mesh &mesh);

  [[nodiscard]] bool hasGpus() const { return cluster.hasGpus(); }
  [[nodiscard]] const Device &deviceOf(int64_t pipelineRank) const { return devices[pipelineRank]; }
  [[nodiscard]] int64_t representativeOf(int64_t pipelineRank) const {
    return representatives[pipelineRank];
  }

  [[nodiscard]] llvm::ArrayRef<Device> unlikeReplicas() const { return replicas; }
  /// The same links, for a job without a pipeline that goes at the pace of this device.
  [[nodiscard]] Topology pacedBy(const Device &device) const;

  /// Each group spans `axes` and all of `pipelineRanks`. The slowest group sets the time.
  [[nodiscard]] TransferCost collective(exec::TransferKind kind, double bytes,
                                        llvm::ArrayRef<llvm::StringRef> axes,
                                        llvm::ArrayRef<int64_t> pipelineRanks) const;
  [[nodiscard]] TransferCost message(double bytes, int64_t from, int64_t to) const;
  /// Between a device and its host's memory or disk.
  [[nodiscard]] TransferCost copy(double bytes, int64_t pipelineRank, bool usesDisk) const;

private:
  /// What the groups of a collective have in common, or the worst among them.
  struct Route {
    int64_t ranks = 1, nodes = 1;
    Link link, network;
    double startSeconds = 0;
    /// The node with the slowest link that a group uses, whose curves apply if it has any.
    const Node *measured = nullptr;
    /// The least that one rank reaches on the network.
    double adapterBandwidth = std::numeric_limits<double>::infinity();

    [[nodiscard]] const Link &slowest() const {
      return network.bandwidth < link.bandwidth ? network : link;
    }
    [[nodiscard]] TransferCost taking(double seconds) const {
      // NCCL gives multiprocessors to each adapter that a group uses, up to what a node's ring has.
      const double perNode = static_cast<double>(ranks) / static_cast<double>(nodes);
      const double own = nodes == 1 ? link.interference : network.interference * perNode;
      return {seconds, perNode > 1 ? std::min(own, link.interference) : own, nodes > 1};
    }
  };
  /// For each node that a group touches, how many of its ranks are there.
  using Spread = std::map<int64_t, int64_t>;

  [[nodiscard]] llvm::ArrayRef<int64_t> nodesOf(int64_t pipelineRank) const;
  [[nodiscard]] std::vector<Spread> groupsOf(uint64_t axes,
                                             llvm::ArrayRef<int64_t> pipelineRanks) const;
  [[nodiscard]] const Route &routeOf(llvm::ArrayRef<llvm::StringRef> axes,
                                     llvm::ArrayRef<int64_t> pipelineRanks) const;
  static TransferCost permutation(const Route &route, double bytes, bool allLeave);
  [[nodiscard]] Device weakestOn(llvm::ArrayRef<int64_t> places) const;
  void findRepresentatives();

  const Cluster &cluster;
  /// The axes within a pipeline rank, outermost first.
  std::vector<std::pair<std::string, int64_t>> axisSizes;
  int64_t ranksPerPipelineRank = 1;
  /// By rank.
  std::vector<int64_t> nodes;
  /// By pipeline rank.
  std::vector<Device> devices;
  std::vector<int64_t> representatives;
  std::vector<Device> replicas;
  mutable std::map<std::pair<uint64_t, std::vector<int64_t>>, Route> routes;
};

} // namespace partita
