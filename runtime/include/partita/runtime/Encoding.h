// How a weight is stored in fewer bits than it is computed with.
#pragma once

#include "partita/runtime/Contract.h"
#include "partita/runtime/Scalars.h"

namespace partita::runtime {

enum class Storage : std::uint8_t { Fp32, Bf16, Int8, Nf4 };
template <> inline constexpr std::array enumNames<Storage>{"fp32", "bf16", "int8", "nf4"};

/// What one tensor holds of an encoded weight. Along `axis`, each `block` of elements has a scale,
/// its abs-max, and each element a code for its share of that. In nf4, element i of a block is in
/// the low four bits of byte i, and element i + block / 2 in the high ones. bf16 has no scales.
struct Encoding {
  Storage storage = Storage::Fp32;
  int axis = 0;
  Index block = 1;
  bool isScales = false;

  bool operator==(const Encoding &) const = default;
  explicit operator bool() const { return storage != Storage::Fp32; }

  /// How many of the weight's elements one of this tensor's stands for.
  [[nodiscard]] Index span() const { return isScales ? block : storage == Storage::Nf4 ? 2 : 1; }
  /// What follows the weight's name and a '#' in the tensor's.
  [[nodiscard]] const char *suffix() const { return isScales ? "scales" : enumName(storage); }
};

/// The int8 code of a block's abs-max.
constexpr float int8Levels = 127;

/// QLoRA's NormalFloat, quantiles of a normal distribution, by the low four bits of `code`. It
/// selects, since a lookup would not vectorise.
PARTITA_SCALAR float nf4(int code) {
  const bool odd = (code & 1) != 0, second = (code & 2) != 0;
  const auto among = [=](float a, float b, float c, float d) {
    const float low = odd ? b : a, high = odd ? d : c;
    return second ? high : low;
  };
  const float a = among(-1, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F);
  const float b = among(-0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0);
  const float c =
      among(0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F, 0.33791524171829224F);
  const float d = among(0.44070982933044434F, 0.5626170039176941F, 0.7229568362236023F, 1);
  const float low = (code & 4) != 0 ? b : a, high = (code & 4) != 0 ? d : c;
  return (code & 8) != 0 ? high : low;
}

} // namespace partita::runtime
