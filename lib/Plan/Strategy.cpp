// The spelling of strategies.
#include "partita/Plan/Plan.h"

#include "llvm/ADT/StringExtras.h"

namespace partita {

namespace {
constexpr int64_t largestNumber = 1 << 24;

/// What a key may be: a number in a range, or one of the names of an enumeration.
struct Domain {
  int64_t least = 1, most = largestNumber;
  std::vector<llvm::StringRef> names;

  static Domain of(std::vector<llvm::StringRef> names) { return {0, 0, std::move(names)}; }

  [[nodiscard]] std::optional<int64_t> read(llvm::StringRef text) const {
    int64_t number = 0;
    if (names.empty())
      return text.getAsInteger(10, number) || number < least || number > most
                 ? std::nullopt
                 : std::optional(number);
    const auto found = llvm::find(names, text);
    return found == names.end() ? std::nullopt : std::optional(found - names.begin());
  }

  [[nodiscard]] std::string describe() const {
    if (!names.empty())
      return "one of " + llvm::join(names, ", ");
    return "a whole number from " + std::to_string(least) + " to " + std::to_string(most);
  }
};

template <class AnyStrategy, class Visitor> void forEachKey(AnyStrategy &strategy, Visitor visit) {
  visit("dp", strategy.dp, Domain{});
  visit("tp", strategy.tp, Domain{});
  visit("pp", strategy.pp, Domain{});
  visit("cp", strategy.cp, Domain{});
  visit("ep", strategy.ep, Domain{});
  visit("zero", strategy.zero, Domain{0, 3});
  visit("sp", strategy.sp, Domain{0, 1});
  visit("micro-batch", strategy.microBatchSize, Domain{});
  visit("schedule", strategy.schedule, Domain::of({"gpipe", "1f1b", "interleaved", "zero-bubble"}));
  visit("chunks", strategy.chunks, Domain{});
  visit("recompute", strategy.recompute,
        Domain::of({recomputeNames.begin(), recomputeNames.end()}));
  visit("offload", strategy.offload, Domain::of({"none", "optimizer", "activations"}));
  visit("attention", strategy.attention, Domain::of({"fused", "plain"}));
}

llvm::Error pin(Pins &pins, llvm::StringRef item) {
  const auto [left, right] = item.split('=');
  const llvm::StringRef key = left.trim();
  if (!pins.keys.insert(key.str()).second)
    return refusal("--strategy: '" + key + "' is given twice");
  std::vector<llvm::StringRef> known;
  std::string expected;
  forEachKey(pins.values,
             [&]<class Field>(llvm::StringRef name, Field &field, const Domain &domain) {
               known.push_back(name);
               if (name != key)
                 return;
               if (const std::optional<int64_t> value = domain.read(right.trim()))
                 field = static_cast<Field>(*value);
               else
                 expected = domain.describe();
             });
  if (!llvm::is_contained(known, key))
    return refusal("--strategy: unknown key '" + key + "'\nthe keys are " +
                   llvm::join(known, ", "));
  if (!expected.empty())
    return refusal("--strategy: '" + item + "': " + key + " must be " + expected);
  return llvm::Error::success();
}

/// The degrees multiply, and their product must not overflow.
llvm::Error checkRankCount(const Strategy &strategy) {
  int64_t ranks = 1;
  for (const int64_t degree : {strategy.dp, strategy.tp, strategy.pp, strategy.cp}) {
    ranks *= degree;
    if (ranks > largestNumber)
      return refusal("--strategy: dp, tp, pp and cp must multiply to at most " +
                     llvm::Twine(largestNumber) + " ranks");
  }
  return llvm::Error::success();
}
} // namespace

std::string Strategy::str() const {
  std::vector<std::string> items;
  forEachKey(*this, [&](llvm::StringRef name, auto field, const Domain &domain) {
    const auto value = static_cast<int64_t>(field);
    items.push_back(
        (name + "=" + (domain.names.empty() ? llvm::Twine(value) : domain.names[value])).str());
  });
  return llvm::join(items, ",");
}

llvm::json::Value Strategy::toJson() const {
  llvm::json::Object object;
  forEachKey(*this, [&](llvm::StringRef name, auto field, const Domain &domain) {
    const auto value = static_cast<int64_t>(field);
    object[name] =
        domain.names.empty() ? llvm::json::Value(value) : llvm::json::Value(domain.names[value]);
  });
  return object;
}

llvm::Expected<Pins> Pins::parse(llvm::StringRef text) {
  Pins pins;
  llvm::SmallVector<llvm::StringRef> items;
  text.split(items, ',', -1, /*KeepEmpty=*/false);
  for (const llvm::StringRef item : items)
    if (llvm::Error error = pin(pins, item))
      return error;
  if (llvm::Error error = checkRankCount(pins.values))
    return error;
  return pins;
}

} // namespace partita
