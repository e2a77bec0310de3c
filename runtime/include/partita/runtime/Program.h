// What the compiler tells the runtime about a program: constant tables.
#pragma once

#include "partita/runtime/Encoding.h"
#include "partita/runtime/Types.h"

#include <algorithm>
#include <span>

namespace partita::runtime {

class Step;
using Name = const char *;

/// Ranks are numbered row-major over the mesh. Axis 0 is always "pp" and axis 1 always "dp".
///
/// Parameter servers come after them. They lie along a last axis "ps" and no other, and count as
/// one more pipeline rank.
struct MeshAxis {
  const char *name;
  int size;

  /// Replicas are numbered row-major over these axes.
  [[nodiscard]] bool splitsSamples() const {
    return std::string_view(name) == "dp" || std::string_view(name) == "fsdp" ||
           std::string_view(name) == "ep";
  }
};

/// The ranks that communicate together: those that differ only along `axes`, in rank order.
struct Group {
  std::span<const int> axes;
  /// If not empty, only ranks at these "pp" coordinates belong to the group.
  std::span<const int> pipelineRanks;
};

/// Cuts `dimension` into equal pieces along a mesh axis, rounding the piece size up. Splits apply
/// in order, each to the piece that the one before left. Padding holds zeros.
struct Split {
  int axis;
  int dimension;
  /// Whether it makes one cut with the split before it, row-major over both axes.
  bool isJoined = false;
};

enum class TensorKind : std::uint8_t {
  /// Read from the weights file or a checkpoint, and saved.
  Weight,
  /// Read from the weights file, and never changed.
  Frozen,
  /// The `Weight` called `name` again, in another element type or sharding. Never saved.
  Copy,
  /// The `Weight` called `name` as the run started. Never changed, and never saved.
  Initial,
  /// Starts filled with `initial`, and is saved.
  Optimizer,
  /// The gradient of the `Weight` called `name`, times the loss scale, as the last step left it.
  Gradient,
  /// The same, where the slot holds all pieces of the last split, and only the rank's own is
  /// summed.
  ScatteredGradient,
};

/// How a weight starts under `--init`.
enum class Initializer : std::uint8_t { Constant, Matrix, Table };

/// A tensor that outlives a step. A rank holds its piece row-major in `slot`.
struct Tensor {
  const char *name;
  TensorKind kind;
  ElementType type;
  int slot;
  /// The shape in weights files and checkpoints.
  std::span<const Index> shape;
  /// The same elements in the same order, regrouped into the dimensions that `splits` cut.
  std::span<const Index> view;
  std::span<const Split> splits;
  /// Fills optimizer state, and a weight that is drawn as a constant.
  double initial;
  Initializer initializer = Initializer::Constant;
  /// For a matrix, how many of its elements each result sums over.
  Index fanIn = 0;
  /// Whether it is not in the model's file, and is always drawn. An adapter or a mask is named
  /// after its weight, with a suffix from the last '#'.
  bool isAdded = false;
  /// For a mask, how far apart the four elements of a group lie.
  Index groupStride = 0;
  /// Whether it is part of the graph, like a causal mask, so that files of weights need not have
  /// it.
  bool isConstant = false;
  /// If it holds a part of a frozen weight, which it is then named after.
  Encoding encoding = {};
};

/// The result of a node. Each micro-batch's copy of `slot` holds, for each of its samples, the
/// mean, variance, minimum and maximum as F32.
struct Activation {
  const char *name;
  int slot;
  std::span<const Index> shape;
};

/// A model input or output, with one copy of `slot` per micro-batch, which holds whole samples.
struct Port {
  const char *name;
  /// For an input, the tensor to read if the data has none called `name`; else null.
  const char *fallback;
  ElementType type;
  int slot;
  /// The shape of one sample.
  std::span<const Index> shape;
  /// If positive, the input holds indices, which must lie below this.
  Index indexLimit;
  /// Whether the indices are labels, which are -100 or not negative.
  bool isLabel;
  /// Other indices start at -indexLimit, or at 0 if this is set.
  bool isNonNegative = false;
  /// Whether the first dimension of a sample runs over the positions of the model's tokens.
  bool isPerPosition = false;
  /// Whether `--dim` has set some size of `shape`.
  bool hasNamedSize = false;
  /// Of generation's own ports, whose samples are groups of the caches' rows.
  std::optional<Role> role = {};

  [[nodiscard]] bool isRow() const { return isPerPosition && shape.size() == 1; }
  /// Whether its labels only say which positions count. Without them all do.
  [[nodiscard]] bool onlyCounts() const { return isLabel && indexLimit == 0; }
};

/// What is known of a model that takes tokens.
struct Sequence {
  /// Whether no position sees a later one, and whether none sees across a restart of position_ids.
  bool isCausal = false, separatesRecords = false;
  /// -1 if it is not known.
  Index padToken = -1;
  /// Whether that token also begins or ends texts, and so does not show where the padding is.
  bool isPadAmbiguous = false;
  /// The fingerprint of its tokenizer, or null.
  const char *tokenizer = nullptr;
  /// What an encoder-decoder's answer begins with, or -1, and what ends any answer.
  Index startToken = -1;
  std::span<const Index> stopTokens = {};
  /// If a sample has several sequences, what the names of each one's inputs begin with.
  std::span<const Name> sides = {};
  /// Whether the order of a batch's samples reaches no result.
  bool areSamplesInterchangeable = false;
};

/// After a step, `slot` holds as F32 how many indices of a node were not within a size of `limit`.
struct IndexCheck {
  const char *node;
  int slot;
  Index limit;
};

/// A setting or a metric in device memory.
struct Scalar {
  Role role;
  int slot;
  /// Which of the optimizer's hyperparameters it holds.
  int hyperparameter = 0;
  /// Of factors for weights, which lie in one slot after another: the names of those. Of a figure:
  /// its own.
  std::span<const Name> names = {};
};

/// Where the copies of a slot lie in the arena. Micro-batches take them in turn.
struct Allocation {
  int slot;
  Index offset;
  Index stride;
  int copies;
  /// If not empty, the functions that use a micro-batch's copy, which is free before the first has
  /// run and after the last. Such slots pool their copies with all others of the same stride.
  std::span<const int> users = {};
  /// Whether `offset` is in the host's arena.
  bool isOffloaded = false;
};

struct Function {
  void (*run)(Step &);
  const char *name;
  Task task = Task::Compute;
};

/// A row of a schedule table: run `functions` in order, `repeat` times over. The n-th run of a
/// function within a step works on micro-batch n.
struct Row {
  int repeat;
  std::span<const int> functions;
};

/// The seconds of a step, by what a rank spends them on.
struct StepTimes {
  double compute = 0, communication = 0, idle = 0, optimizer = 0;
};

/// What the ranks at one "pp" coordinate do when an entry runs.
struct Schedule {
  int pipelineRank;
  std::span<const Row> rows;
  /// What the plan expects, or zeros.
  StepTimes predicted = {};

  /// Calls `visit` with the number of each function that runs, in order.
  void forEachRun(auto visit) const {
    for (const Row &row : rows)
      for (int repetition = 0; repetition < row.repeat; ++repetition)
        std::ranges::for_each(row.functions, visit);
  }
};

/// One thing that the runtime can ask of the program. Entries never run at once.
struct Entry {
  EntryKind kind;
  std::span<const Schedule> schedules;
  /// The most positions of a sequence that it takes. 0 stands for all that the inputs have.
  Index length = 0;
};

/// What the ranks at one "pp" coordinate hold, for all entries. Slots with no allocation are
/// absent.
struct ArenaLayout {
  Index arenaBytes;
  /// Temporaries lie from here to the end of the arena. Nothing in them outlives an entry's run.
  Index scratchOffset;
  std::span<const Allocation> allocations;
  /// The size of the host's arena, which holds what is offloaded.
  Index hostBytes = 0;
};

/// The way of a tensor between workers and parameter servers.
struct Route {
  Tensor worker, server;
  /// Whether each replica pushes a term of its own.
  bool isPerReplica;
  /// If not -1, a slot of one side that has `markBytes` for each row that it holds. Only the rows
  /// in which those are not all zero move.
  int marks = -1;
  Index markBytes = 0;
};

struct SyncPlan : Sync {
  /// Steps between averagings, or those by which a server is late.
  int period = 0;
  /// Each step is in a mode from 0 to this, and some functions work in only one.
  int lastMode = 0;
  std::span<const Route> pushes = {}, pulls = {};
  /// The optimizer state that means nothing under another mesh.
  std::span<const int> rankSlots = {};
};

/// A flag of `partita compile`, without its dashes.
struct CompiledFlag {
  const char *name, *value;
};

struct Program {
  /// The base name of the model's file.
  const char *model;
  /// The plan's strategy, as `--strategy` takes it.
  const char *strategy;
  /// Null for inference.
  const OptimizerFlags *optimizer;
  /// Samples in one step, over all ranks. In generation, the rows of the caches.
  Index batchSize;
  /// Samples per replica in one pass.
  Index microBatchSize;
  /// Tokens in one sample, or 0 if samples are not token sequences.
  Index tokensPerSample;
  int slotCount;
  int channelCount;
  std::span<const MeshAxis> mesh;
  std::span<const Group> groups;
  std::span<const Tensor> tensors;
  std::span<const Port> inputs;
  /// Held by the last pipeline rank. Empty in training.
  std::span<const Port> outputs;
  std::span<const Scalar> settings;
  std::span<const Scalar> metrics;
  std::span<const Function> functions;
  /// The main one first. A step runs all that train at one length, in their order.
  std::span<const Entry> entries;
  /// By "pp" coordinate.
  std::span<const ArenaLayout> arenas;
  std::span<const Tensor> gradients = {};
  std::span<const Activation> activations = {};
  /// A resume reports those that have changed.
  std::span<const CompiledFlag> lossFlags = {};
  SyncPlan sync = {};
  Sequence sequence = {};
  std::span<const IndexCheck> indexChecks = {};
  /// The micro-batches that each replica takes of a step, unless all take as many. Schedules are
  /// those of the largest share.
  std::span<const Index> shares = {};
  /// Whether the host's arena is a file.
  bool offloadsToDisk = false;
  /// What the model's FLOPs in a step would take at the devices' peak, or 0 if that is not known.
  double idealStepSeconds = 0;

  [[nodiscard]] bool generates() const { return entryFor(EntryKind::Decode) != nullptr; }
  /// The most tokens of a prompt and its answer together.
  [[nodiscard]] Index cacheLength() const { return entryFor(EntryKind::Decode)->length; }

  /// A pipeline rank's part in an entry, which may be none. Servers serve while the others train.
  [[nodiscard]] Schedule scheduleOf(const Entry &wanted, int pipelineRank) const {
    for (const Entry &entry : entries)
      for (const Schedule &schedule : entry.schedules)
        if (schedule.pipelineRank == pipelineRank &&
            (&entry == &wanted ||
             (entry.kind == EntryKind::Serve && wanted.kind == EntryKind::Train)))
          return schedule;
    return {pipelineRank, {}};
  }

  /// Of the entries of one kind, the shortest that holds `length` positions, or else the longest.
  /// Null if there is none.
  [[nodiscard]] const Entry *entryFor(EntryKind kind, Index length = unbounded) const {
    const auto misfit = [&](const Entry *entry) {
      const Index room = entry->length > 0 ? entry->length : unbounded;
      return room >= length ? std::pair(false, room) : std::pair(true, -room);
    };
    const Entry *best = nullptr;
    for (const Entry &entry : entries)
      if (entry.kind == kind && (!best || misfit(&entry) < misfit(best)))
        best = &entry;
    return best;
  }
  static constexpr Index unbounded = Index{1} << 62;
};

/// The whole executable: parses flags, trains or infers, and returns the exit status.
int run(const Program &program, int argc, char **argv);

} // namespace partita::runtime
