// Enumerates strategies one key at a time, and the orders of a cluster's nodes.
#include "Candidates.h"
#include "partita/Normalize/Passes.h"
#include "partita/Plan/Conflicts.h"

#include <numeric>

namespace partita::search {

namespace {
/// Unless nothing else is left, or a node has more devices, tp and cp stay within this.
constexpr int64_t widestAxis = 16;
/// Each step of a ring has its own statements in the program.
constexpr int64_t longestRing = 32;
constexpr int64_t mostChunks = 8;
constexpr size_t mostOrders = 6;

std::vector<int64_t> divisorsOf(int64_t number, int64_t most = INT64_MAX) {
  std::set<int64_t> divisors;
  for (int64_t small = 1; small * small <= number; ++small)
    if (number % small == 0)
      divisors.insert({small, number / small});
  return {divisors.begin(), divisors.upper_bound(most)};
}

class Enumeration {
public:
  explicit Enumeration(const Pins &pins) : strategies{pins.values}, pins(pins) {}

  /// Replaces each strategy by one for each of the values that `valuesFor` gives it.
  template <class Field, class Values>
  void vary(llvm::StringRef key, Field Strategy::*field, Values valuesFor) {
    if (pins.has(key))
      return;
    for (Strategy strategy : std::exchange(strategies, {})) {
      for (const auto value : valuesFor(strategy)) {
        strategy.*field = static_cast<Field>(value);
        strategies.push_back(strategy);
      }
    }
  }

  template <class Test> void keep(Test test) { std::erase_if(strategies, std::not_fn(test)); }

  std::vector<Strategy> strategies;

private:
  const Pins &pins;
};

using Numbers = std::vector<int64_t>;

void varyMesh(Enumeration &all, const Request &request, int64_t widest) {
  const auto left = [&](const Strategy &strategy) { return request.ranks / strategy.rankCount(); };
  const auto narrow = [&](const Strategy &strategy) { return divisorsOf(left(strategy), widest); };
  all.vary("cp", &Strategy::cp, narrow);
  all.vary("tp", &Strategy::tp, narrow);
  all.vary("pp", &Strategy::pp,
           [&](const Strategy &strategy) { return divisorsOf(left(strategy)); });
  all.vary("dp", &Strategy::dp,
           [&](const Strategy &strategy) { return Numbers{std::max<int64_t>(left(strategy), 1)}; });
  all.keep([&](const Strategy &strategy) {
    return strategy.rankCount() == request.ranks && (strategy.tp > 1 || !request.splitsWeights());
  });
}

/// From stage 2 on ZeRO moves weights in each micro-batch, which is quicker within a few nodes.
void varyZeroGroup(Enumeration &all, int64_t nodeSize) {
  all.vary("zero-group", &Strategy::zeroGroup, [&](const Strategy &strategy) {
    Numbers groups{0};
    for (const int64_t nodes : {1, 8})
      if (const int64_t group = nodes * nodeSize / strategy.tp;
          strategy.zero >= 2 && group > 1 && group < strategy.dp * strategy.cp)
        groups.push_back(group);
    return groups;
  });
}

void varySchedule(Enumeration &all, const Pins &pins, const Job &job) {
  all.vary("schedule", &Strategy::schedule, [&](const Strategy &strategy) {
    using enum ScheduleKind;
    if (strategy.chunks > 1)
      return std::vector{Interleaved};
    if (strategy.pp == 1 || !job.trains())
      return std::vector{OneForwardOneBackward};
    // GPipe is no faster than 1F1B, and keeps more.
    if (pins.has("chunks") || strategy.microBatchCount(job.batchSize) < strategy.pp)
      return std::vector{OneForwardOneBackward, ZeroBubble};
    return std::vector{OneForwardOneBackward, ZeroBubble, Interleaved};
  });
  all.vary("chunks", &Strategy::chunks, [](const Strategy &strategy) {
    if (strategy.schedule != ScheduleKind::Interleaved)
      return Numbers{1};
    Numbers chunks(strategy.pp > 1 ? mostChunks - 1 : 1);
    std::iota(chunks.begin(), chunks.end(), 2);
    return chunks;
  });
}

std::vector<Strategy> enumerate(const Request &request, const Subject &subject,
                                const Platform &platform, int64_t widest) {
  const Job &job = subject.job;
  Enumeration all(request.pins);
  varyMesh(all, request, widest);
  all.vary("ep", &Strategy::ep,
           [experts = expertCountOf(subject.normalized)](const Strategy &strategy) {
             return divisorsOf(experts == 0 ? 1 : std::gcd(experts, strategy.dp));
           });
  all.vary("micro-batch", &Strategy::microBatchSize,
           [&, isWhole = subject.hasBatchStatistics()](const Strategy &strategy) {
             if (isWhole)
               return Numbers{std::max<int64_t>(job.batchSize / strategy.dp, 1)};
             Numbers sizes = divisorsOf(job.batchSize / strategy.dp);
             std::ranges::reverse(sizes);
             return sizes;
           });
  all.keep([&](const Strategy &strategy) { return splitsBatch(strategy, subject); });
  all.vary("sp", &Strategy::sp, [&](const Strategy &strategy) {
    return strategy.tp > 1 && !job.generates ? Numbers{0, 1} : Numbers{0};
  });
  all.vary("zero", &Strategy::zero, [&](const Strategy &strategy) {
    return strategy.dp * strategy.cp == 1 ? Numbers{0}
           : job.trains()                 ? Numbers{0, 1, 2, 3}
                                          : Numbers{0, 3};
  });
  varyZeroGroup(all, platform.cluster.nodes.front().devices);
  all.keep([&](const Strategy &strategy) {
    return strategy.zeroGroup == 0 ||
           (strategy.zero > 0 && strategy.zeroSpan().size() == strategy.zeroGroup &&
            splitsBatch(strategy, subject));
  });
  all.vary("cp-method", &Strategy::cpMethod, [](const Strategy &strategy) {
    using enum ContextMethod;
    return strategy.cp == 1            ? std::vector{AllGather}
           : strategy.cp > longestRing ? std::vector{AllGather, Ulysses}
                                       : std::vector{AllGather, Ulysses, Ring};
  });
  varySchedule(all, request.pins, job);
  all.vary("offload", &Strategy::offload, [&](const Strategy &strategy) {
    // Groups spend memory to save time, and offload does the opposite.
    std::vector<Offload> kinds(1);
    if (!platform.cluster.hasGpus() || !platform.limitsMemory() ||
        (strategy.zeroGroup > 0 && !request.pins.has("zero-group")))
      return kinds;
    if (job.trains())
      kinds.insert(kinds.end(), {{.optimizer = true}, {.activations = true}});
    // Beyond a node, sharding the weights always beats a host's link. A disk is never assumed.
    if (request.ranks <= platform.cluster.nodes.front().devices)
      kinds.push_back({.optimizer = job.trains() && job.adaptation.lora.empty(), .weights = true});
    return kinds;
  });
  all.keep([&](const Strategy &strategy) { return !hasConflict(job, strategy); });
  all.vary("recompute", &Strategy::recompute, [&](const Strategy &strategy) {
    // What is offloaded takes no memory, so only its time decides.
    if (strategy.offload.activations)
      return std::vector{Recompute::None, Recompute::Full};
    return std::vector{job.trains() ? Recompute::Auto : Recompute::None};
  });
  all.keep([](const Strategy &strategy) {
    return strategy.chunks == 1 || strategy.pp == 1 ||
           strategy.schedule == ScheduleKind::Interleaved;
  });
  return std::move(all.strategies);
}
} // namespace

std::vector<Strategy> strategiesWithin(const Request &request, const Subject &subject,
                                       const Platform &platform) {
  std::vector<Strategy> strategies = enumerate(
      request, subject, platform, std::max(widestAxis, platform.cluster.nodes.front().devices));
  return strategies.empty() ? enumerate(request, subject, platform, request.ranks) : strategies;
}

std::vector<Numbers> nodeOrdersOf(const Cluster &cluster) {
  std::vector<Numbers> groups;
  for (const int64_t index : llvm::seq(std::ssize(cluster.nodes))) {
    const auto group = llvm::find_if(groups, [&](const Numbers &members) {
      return cluster.nodes[members.front()] == cluster.nodes[index];
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(index);
  }
  std::vector<Numbers> orders(1);
  const auto add = [&](Numbers order) {
    if (!llvm::is_sorted(order) && !llvm::is_contained(orders, order))
      orders.push_back(std::move(order));
  };
  // The ends of a pipeline hold the most, so the smallest group may do best in the middle.
  const Numbers &fewest = *std::ranges::min_element(groups, {}, &Numbers::size);
  Numbers middle;
  for (const Numbers &group : groups)
    if (&group != &fewest)
      llvm::append_range(middle, group);
  middle.insert(middle.end() - std::ssize(middle) / 2, fewest.begin(), fewest.end());
  add(std::move(middle));
  do {
    Numbers order;
    for (const Numbers &group : groups)
      llvm::append_range(order, group);
    add(std::move(order));
  } while (orders.size() <= mostOrders && std::ranges::next_permutation(groups).found);
  return orders;
}

} // namespace partita::search
