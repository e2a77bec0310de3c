// Hands each question to the topology, the tracer or the simulation.
#include "Simulation.h"

namespace partita {

TimeBreakdown Prediction::mean() const {
  TimeBreakdown mean;
  for (const TimeBreakdown &rank : ranks)
    for (double TimeBreakdown::*part : {&TimeBreakdown::compute, &TimeBreakdown::communication,
                                        &TimeBreakdown::idle, &TimeBreakdown::optimizer})
      mean.*part += rank.*part / static_cast<double>(ranks.size());
  return mean;
}

CostModel::CostModel(const Cluster &cluster, const Mesh &mesh)
    : topology(std::make_unique<Topology>(cluster, mesh)) {}
CostModel::CostModel(CostModel &&) noexcept = default;
CostModel &CostModel::operator=(CostModel &&) noexcept = default;
CostModel::~CostModel() = default;

Prediction CostModel::predict(mlir::ModuleOp scheduled) const {
  return simulateStep(scheduled, *topology);
}

FunctionCost CostModel::functionCost(mlir::func::FuncOp function, int64_t pipelineRank) const {
  Tracer tracer(*topology);
  return simulateRun(tracer.traceOf(function, pipelineRank), *topology);
}

std::vector<double> CostModel::secondsByReplica(mlir::func::FuncOp function) const {
  std::vector<double> seconds;
  const llvm::ArrayRef<Device> devices = unlikeReplicas();
  for (const auto [replica, device] : llvm::enumerate(devices)) {
    if (const size_t alike = llvm::find(devices, device) - devices.begin(); alike < replica) {
      seconds.push_back(seconds[alike]);
      continue;
    }
    const Topology own = topology->pacedBy(device);
    seconds.push_back(simulateRun(Tracer(own).traceOf(function, 0), own).seconds());
  }
  return seconds;
}

llvm::ArrayRef<Device> CostModel::unlikeReplicas() const { return topology->unlikeReplicas(); }

double CostModel::collectiveSeconds(exec::TransferKind kind, double bytes,
                                    llvm::ArrayRef<llvm::StringRef> axes,
                                    int64_t pipelineRank) const {
  return topology->collective(kind, bytes, axes, representativeOf(pipelineRank)).seconds;
}

double CostModel::messageSeconds(double bytes, int64_t fromPipelineRank,
                                 int64_t toPipelineRank) const {
  return topology->message(bytes, fromPipelineRank, toPipelineRank).seconds;
}

bool CostModel::overlapsTransfers() const { return topology->hasGpus(); }

const Device &CostModel::deviceOf(int64_t pipelineRank) const {
  return topology->deviceOf(pipelineRank);
}

int64_t CostModel::representativeOf(int64_t pipelineRank) const {
  return topology->representativeOf(pipelineRank);
}

} // namespace partita
