// Reduces functions to what a simulation needs: stretches of work between starts and waits.
#pragma once

#include "Topology.h"

namespace partita {

struct Event {
  enum class Kind : uint8_t { Collective, Send, Receive, Wait };

  Kind kind;
  /// Whether only the last micro-batch starts it.
  bool lastMicroBatch = false;
  /// The kernels that run before it, in seconds.
  double work = 0;
  size_t channel = 0;
  TransferCost cost;
  /// The pipeline ranks that take part, in rising order, if it involves any other.
  llvm::SmallVector<int64_t, 2> parties;
};

struct Trace {
  std::vector<Event> events;
  /// The kernels after the last event, in seconds.
  double tail = 0;
};

/// Traces each function once for all the pipeline ranks on which it costs the same.
class Tracer {
public:
  explicit Tracer(const Topology &topology) : topology(topology) {}

  /// The trace lives as long as the tracer.
  const Trace &traceOf(mlir::func::FuncOp function, int64_t pipelineRank);

private:
  Trace build(mlir::func::FuncOp function, int64_t pipelineRank);
  [[nodiscard]] Event eventOf(exec::StartOp start, int64_t pipelineRank) const;

  const Topology &topology;
  mlir::SymbolTableCollection symbols;
  std::map<std::pair<mlir::Operation *, int64_t>, Trace> traces;
};

} // namespace partita
