// The spelling of strategies.
#include "partita/Plan/PlanFile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

namespace partita {

namespace {
constexpr int64_t largestNumber = 1 << 24;

/// Calls `visit` with each key and its field and, for a number, the least and the most that it
/// takes.
void forEachKey(auto &strategy, const auto &visit) {
  visit("dp", strategy.dp);
  visit("tp", strategy.tp);
  visit("pp", strategy.pp);
  visit("cp", strategy.cp);
  visit("ep", strategy.ep);
  visit("zero", strategy.zero, 0, 3);
  visit("sp", strategy.sp, 0, 1);
  visit("micro-batch", strategy.microBatchSize);
  visit("schedule", strategy.schedule);
  visit("chunks", strategy.chunks);
  visit("recompute", strategy.recompute);
  visit("offload", strategy.offload);
  visit("attention", strategy.attention);
  visit("zero-group", strategy.zeroGroup, 0);
  visit("cp-method", strategy.cpMethod);
}

std::string spell(const Offload &offload) {
  std::vector<llvm::StringRef> names;
  for (const auto &[name, kind] : offloadKinds)
    if (offload.*kind)
      names.emplace_back(name);
  return names.empty() ? "none" : llvm::join(names, "+");
}

std::string read(llvm::StringRef text, Offload &offload) {
  for (const llvm::StringRef item : llvm::split(text, '+')) {
    const auto *kind =
        llvm::find_if(offloadKinds, [&](const auto &each) { return each.first == item.trim(); });
    if (kind != offloadKinds.end())
      offload.*kind->second = true;
    else if (text != "none")
      return "none, or any of " + spell({true, true, true, true});
  }
  return "";
}

/// Returns what the text should have been, or nothing.
template <class Field>
std::string read(llvm::StringRef text, Field &field, int64_t least = 1,
                 int64_t most = largestNumber) {
  if constexpr (std::is_enum_v<Field>) {
    const std::optional<Field> value = runtime::enumNamed<Field>(text);
    field = value.value_or(field);
    return value ? ""
                 : "one of " +
                       llvm::join(llvm::to_vector_of<llvm::StringRef>(runtime::enumNames<Field>),
                                  ", ");
  } else {
    int64_t number = 0;
    const bool isValid = !text.getAsInteger(10, number) && number >= least && number <= most;
    field = static_cast<Field>(number);
    return isValid ? "" : llvm::formatv("a whole number from {0} to {1}", least, most).str();
  }
}

llvm::Error pin(Pins &pins, llvm::StringRef item) {
  const auto [left, right] = item.split('=');
  const llvm::StringRef key = left.trim();
  if (!pins.keys.insert(key.str()).second)
    return refusal("--strategy: '" + key + "' is given twice");
  std::vector<llvm::StringRef> known;
  std::string expected;
  forEachKey(pins.values, [&](llvm::StringRef name, auto &field, auto... range) {
    if (known.emplace_back(name) == key)
      expected = read(right.trim(), field, range...);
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

Strategy::ZeroSpan Strategy::zeroSpan() const {
  if (zeroGroup == 0)
    return {cp, ep, dp / ep};
  ZeroSpan span;
  span.cp = zeroGroup % cp == 0 && dp % (zeroGroup / cp) == 0 ? cp : 1;
  span.ep = zeroGroup / span.cp % ep == 0 ? ep : 1;
  span.replicas = std::gcd(zeroGroup / span.cp / span.ep, dp / ep);
  return span;
}

std::string Strategy::str() const {
  std::vector<std::string> items;
  forEachKey(*this, [&]<class Field>(const std::string &name, Field field, auto...) {
    if constexpr (std::is_enum_v<Field>)
      items.push_back(name + "=" + runtime::enumName(field));
    else if constexpr (std::is_same_v<Field, Offload>)
      items.push_back(name + "=" + spell(field));
    else
      items.push_back(name + "=" + std::to_string(field));
  });
  return llvm::join(items, ",");
}

llvm::json::Value Strategy::toJson() const { return choicesToJson({*this})["strategy"]; }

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
