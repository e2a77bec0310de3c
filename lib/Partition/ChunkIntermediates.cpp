// Computes a matmul's wide result a few rows at a time, and with it all that leads from there to
// narrow results again.
#include "Pieces.h"
#include "dialects/Graph/Capture.h"
#include "partita/Partition/Passes.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace partita::graph;

namespace partita {

#define GEN_PASS_DEF_CHUNKINTERMEDIATES
#include "partita/Partition/Passes.h.inc"

namespace {
/// A result is wide if it has this many columns for each element that they sum over.
constexpr int64_t leastWidening = 8;
constexpr int64_t leastBytes = int64_t{32} << 20;
/// Each chunk reads the weight and adds to its gradient, which so many rows are enough to pay for.
constexpr int64_t leastRowsOnCpu = 256, leastRowsOnGpu = 2048;
/// Each chunk has its own statements in the program.
constexpr int64_t mostChunks = 64;

/// The letters that count the rows of the operand which is no weight.
std::string rowsOf(ContractOp op) {
  const Equation &equation = equationOf(op);
  Value first = op.getLhs();
  while (first.getDefiningOp() &&
         (isView(first.getDefiningOp()) || dist::isCollective(first.getDefiningOp())))
    first = first.getDefiningOp()->getOperand(0);
  const unsigned side = first.getDefiningOp<LoadOp>() ? 1 : 0;
  return common(equation.results[0], without(equation.operands[side], equation.operands[1 - side]));
}

class Chunker {
public:
  Chunker(ContractOp source, char letter)
      : source(source), b(Builder::before(source)), size(sizeOf(source, letter)),
        count(std::min(chunkCountOf(source), size)) {
    factors[source] = equationOf(source).letters().find(letter);
  }

  /// Fails, and does nothing, if a wide value is needed whole. Takes those that it replaces out of
  /// `matmuls`.
  LogicalResult run(llvm::SetVector<Operation *> &matmuls) {
    if (count < 2 || failed(findRegion()))
      return failure();
    b.setInsertionPointAfter(region.back());
    for (const int64_t index : llvm::seq(count))
      addChunk(Piece::of(size, index, count, size / count >= 16 * granule ? granule : 1));
    for (auto &[whole, pieces] : chunks)
      whole.replaceAllUsesWith(dimensions.contains(whole) ? b.concat(pieces, dimensions.at(whole))
                                                          : pieces.back());
    for (Operation *op : later)
      op->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
    for (Operation *op : llvm::reverse(region)) {
      matmuls.remove(op);
      op->erase();
    }
    return success();
  }

private:
  /// Tensor cores want rows in multiples of this, where they are summed over.
  static constexpr int64_t granule = 16;

  [[nodiscard]] bool isWide(Value value) const {
    return 2 * typeOf(value).getNumElements() >= typeOf(source->getResult(0)).getNumElements();
  }

  /// The factor along which the op sees all of its chunked operands, if it can be split there.
  [[nodiscard]] std::optional<unsigned> factorOf(Operation *op) const {
    if (op->getNumResults() == 0 || isa<CallOp>(op))
      return std::nullopt;
    SmallVector<unsigned> seen;
    for (const auto [operand, own] : llvm::zip(op->getOperands(), factorRuleOf(op).operands))
      if (dimensions.contains(operand))
        seen.push_back(own[dimensions.at(operand)]);
    return llvm::all_equal(seen) && splitsAlong(op, seen.front()) ? std::optional(seen.front())
                                                                  : std::nullopt;
  }

  LogicalResult findRegion() {
    SmallVector<Operation *> reached, needed;
    // What can be computed only once all chunks are done.
    DenseSet<Value> whole;
    for (Operation *op = source; op; op = op->getNextNode()) {
      const auto isChunked = [&](Value value) { return dimensions.contains(value); };
      const bool waits =
          llvm::any_of(op->getOperands(), [&](Value value) { return whole.contains(value); });
      if (op != source && !waits && llvm::none_of(op->getOperands(), isChunked))
        continue;
      reached.push_back(op);
      const std::optional<unsigned> factor = op == source ? factors.at(op)
                                             : waits      ? std::nullopt
                                                          : factorOf(op);
      if (llvm::any_of(op->getOperands(),
                       [&](Value value) { return isChunked(value) && isWide(value); })) {
        if (!factor)
          return failure();
        needed.push_back(op);
      }
      if (!factor) {
        whole.insert_range(op->getResults());
        continue;
      }
      factors[op] = *factor;
      for (const auto [result, own] : llvm::zip(op->getResults(), factorRuleOf(op).results))
        if (const std::optional<unsigned> dimension = dimensionOf(own, *factor))
          dimensions[result] = *dimension;
        else
          whole.insert(result);
    }
    return keepWhatLeadsTo(needed, reached);
  }

  LogicalResult keepWhatLeadsTo(ArrayRef<Operation *> needed, ArrayRef<Operation *> reached) {
    llvm::SetVector<Operation *> kept(needed.begin(), needed.end());
    for (size_t next = 0; next < kept.size(); ++next)
      for (const Value operand : kept[next]->getOperands())
        if (dimensions.contains(operand))
          kept.insert(operand.getDefiningOp());
    for (Operation *op : reached)
      if (kept.contains(op))
        region.insert(op);
      else if (!needed.empty() && op->isBeforeInBlock(needed.back()))
        later.push_back(op);
    // A store that moved might be missed by a load.
    return failure(region.empty() || llvm::any_of(later, llvm::IsaPred<StoreOp, UpdateOp>));
  }

  /// Wide values from elsewhere, such as a teacher's logits, or labels that are spread over the
  /// classes, are made anew.
  Value chunkOf(Value value, unsigned dimension, Piece piece) {
    if (const Value known = current.lookup({value, dimension}))
      return known;
    Operation *op = value.getDefiningOp();
    const bool isRemade = op && isWide(value) &&
                          (isElementwise(op) || isa<BroadcastOp, SequenceOp>(op) ||
                           splatValue(value) || chunkCountOf(op) > 1);
    const Value chunk = isRemade
                            ? clone(op, factorRuleOf(op).results[0][dimension], piece)->getResult(0)
                            : b.slice(value, dimension, piece.start, piece.size);
    return current[{value, dimension}] = chunk;
  }

  Operation *clone(Operation *op, unsigned factor, Piece piece) {
    b.setLoc(op->getLoc());
    return cloneOnPiece(b, op, factor, piece, [&](Value value, unsigned dimension) {
      return chunkOf(value, dimension, piece);
    });
  }

  void addChunk(Piece piece) {
    current.clear();
    for (Operation *op : region)
      for (const auto [whole, own] :
           llvm::zip(op->getResults(), clone(op, factors.at(op), piece)->getResults())) {
        if (dimensions.contains(whole))
          current[{whole, dimensions.at(whole)}] = own;
        if (llvm::any_of(whole.getUsers(), [&](Operation *user) { return !region.contains(user); }))
          collect(whole, own, /*isLast=*/piece.start + piece.size == size);
      }
  }

  /// A term of an accumulator goes straight there, but for the last, which takes the whole's place.
  void collect(Value whole, Value own, bool isLast) {
    SmallVector<Value> &pieces = chunks[whole];
    const bool isTerm = !dimensions.contains(whole);
    auto sum = isTerm && whole.hasOneUse() ? dyn_cast<AccumulateOp>(*whole.user_begin()) : nullptr;
    if (sum && !isLast)
      b.clone(*sum)->setOperand(0, own);
    else
      pieces.push_back(isTerm && !pieces.empty() ? b.add(pieces.back(), own) : own);
  }

  ContractOp source;
  Builder b;
  int64_t size, count;
  DenseMap<Operation *, unsigned> factors;
  DenseMap<Value, unsigned> dimensions;
  /// The ops that run on chunks, and those among them that need their whole results.
  llvm::SetVector<Operation *> region;
  SmallVector<Operation *> later;
  DenseMap<std::pair<Value, unsigned>, Value> current;
  llvm::MapVector<Value, SmallVector<Value>> chunks;
};

struct ChunkIntermediates : impl::ChunkIntermediatesBase<ChunkIntermediates> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      llvm::SetVector<Operation *> matmuls;
      for (Operation &op : llvm::reverse(function.front()))
        if (chunkCountOf(&op) > 1)
          matmuls.insert(&op);
      while (!matmuls.empty()) {
        auto next = cast<ContractOp>(matmuls.pop_back_val());
        // The outermost dimension that is long enough gives chunks that are dense.
        std::string rows = rowsOf(next);
        std::ranges::stable_sort(rows, std::greater(), [&](char each) {
          return std::min(sizeOf(next, each), chunkCountOf(next));
        });
        for (const char letter : rows)
          if (succeeded(Chunker(next, letter).run(matmuls)))
            break;
      }
      eraseDeadOps(function);
    }
  }
};
} // namespace

/// A chunk is no larger than the other operand, unless that would leave it too few rows.
int64_t chunkCountOf(Operation *op) {
  auto matmul = dyn_cast<ContractOp>(op);
  if (!matmul || bytesOf(matmul.getType()) < leastBytes)
    return 1;
  const Equation &equation = equationOf(op);
  const int64_t rows = sizeAlong(op, rowsOf(matmul));
  const int64_t inner = sizeAlong(op, without(equation.operands[0], equation.results[0]));
  const int64_t batch = sizeAlong(
      op, common(common(equation.operands[0], equation.operands[1]), equation.results[0]));
  if (typeOf(matmul).getNumElements() / rows / batch < leastWidening * inner)
    return 1;
  const int64_t leastRows = exec::targetOf(op).isGpu() ? leastRowsOnGpu : leastRowsOnCpu;
  return std::clamp<int64_t>(rows / std::max(inner, leastRows), 1, mostChunks);
}

} // namespace partita
