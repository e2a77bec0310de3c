// The functions that CPU kernels call. Those that models spend time in are branch-free for float,
// so that they vectorise, and are good to a few ulp. The rest come from the C library.
#pragma once

#include "partita/runtime/Scalars.h"

namespace partita::runtime::math {

#define PARTITA_FROM_LIBRARY(name, builtin)                                                        \
  PARTITA_SCALAR float name(float x) { return __builtin_##builtin##f(x); }                         \
  PARTITA_SCALAR double name(double x) { return __builtin_##builtin(x); }
PARTITA_FROM_LIBRARY(sin, sin)
PARTITA_FROM_LIBRARY(cos, cos)
PARTITA_FROM_LIBRARY(tan, tan)
PARTITA_FROM_LIBRARY(asin, asin)
PARTITA_FROM_LIBRARY(acos, acos)
PARTITA_FROM_LIBRARY(atan, atan)
PARTITA_FROM_LIBRARY(sinh, sinh)
PARTITA_FROM_LIBRARY(cosh, cosh)
PARTITA_FROM_LIBRARY(asinh, asinh)
PARTITA_FROM_LIBRARY(acosh, acosh)
PARTITA_FROM_LIBRARY(atanh, atanh)
PARTITA_FROM_LIBRARY(sqrt, sqrt)
PARTITA_FROM_LIBRARY(abs, fabs)
PARTITA_FROM_LIBRARY(floor, floor)
PARTITA_FROM_LIBRARY(ceil, ceil)
PARTITA_FROM_LIBRARY(roundEven, rint)
#undef PARTITA_FROM_LIBRARY

PARTITA_SCALAR double exp(double x) { return __builtin_exp(x); }
PARTITA_SCALAR double log(double x) { return __builtin_log(x); }
PARTITA_SCALAR double log1p(double x) { return __builtin_log1p(x); }
PARTITA_SCALAR double tanh(double x) { return __builtin_tanh(x); }
PARTITA_SCALAR double erf(double x) { return __builtin_erf(x); }
PARTITA_SCALAR double pow(double x, double y) { return __builtin_pow(x, y); }
PARTITA_SCALAR double rsqrt(double x) { return 1 / sqrt(x); }
PARTITA_SCALAR double fmod(double x, double y) { return __builtin_fmod(x, y); }

PARTITA_SCALAR float rsqrt(float x) { return 1 / sqrt(x); }
PARTITA_SCALAR float fmod(float x, float y) { return __builtin_fmodf(x, y); }

PARTITA_SCALAR float pow(float x, float y) {
  // Compilers expand a constant square, but not a cube.
  if (__builtin_constant_p(y) && y == 3)
    return x * x * x;
  return __builtin_powf(x, y);
}

namespace detail {

// The high part has 9 bits, so that its product with an exponent is exact.
constexpr float ln2High = 0x1.63p-1F;
constexpr float ln2Low = static_cast<float>(0.6931471805599453 - 0x1.63p-1);

/// Adding this rounds to an integer, which lands in the low bits.
constexpr float rounder = 0x1.8p23F;

/// e^x as 2^power * (1 + excess).
struct Exponential {
  std::int32_t power;
  float excess;
};

/// For |x| below 170. NaN gives a NaN excess and any power.
PARTITA_SCALAR Exponential splitExponential(float x) {
  const float shifted = x * 1.44269504F + rounder;
  const float power = shifted - rounder;
  const float r = x - power * ln2High - power * ln2Low;
  // A minimax fit of (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2.
  const float tail =
      0.49999997F +
      r * (0.166665435F + r * (0.0416672006F + r * (0.00836653821F + r * 0.00138825178F)));
  const std::uint32_t bits = bitCast<std::uint32_t>(shifted) - bitCast<std::uint32_t>(rounder);
  return {static_cast<std::int32_t>(bits), r * r * tail + r};
}

PARTITA_SCALAR float powerOfTwo(std::int32_t power) {
  return bitCast<float>((static_cast<std::uint32_t>(power) + 127) << 23);
}

/// Unlike `minimum`, one instruction. It keeps a NaN in `x`.
PARTITA_SCALAR float atMost(float x, float limit) { return limit < x ? limit : x; }

} // namespace detail

PARTITA_SCALAR float exp(float x) {
  // Masked scores get their zero by selection, as some processors underflow slowly.
  const bool vanishes = x < -104;
  const auto [power, excess] = detail::splitExponential(vanishes ? 0 : detail::atMost(x, 89));
  // Scaling in two steps reaches both the subnormals and infinity.
  const float half = detail::powerOfTwo(power >> 1);
  const float result = (excess * half + half) * detail::powerOfTwo(power - (power >> 1));
  return vanishes ? 0 : result;
}

PARTITA_SCALAR float log(float x) {
  // x = 2^power * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const bool isSubnormal = x < 0x1p-126F;
  const auto bits = bitCast<std::uint32_t>(isSubnormal ? x * 0x1p24F : x);
  const std::int32_t shift =
      static_cast<std::int32_t>(bits - bitCast<std::uint32_t>(0.70710678F)) >> 23;
  const float f = bitCast<float>(bits - (static_cast<std::uint32_t>(shift) << 23)) - 1;
  const auto power = static_cast<float>(isSubnormal ? shift - 24 : shift);
  // log(1 + f) = 2 atanh(s), as a series whose first term 2s is f - s f.
  const float s = f / (2 + f);
  const float z = s * s;
  const float tail = z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
  const float result = power * detail::ln2High + (f + (s * (tail - f) + power * detail::ln2Low));
  const float outside = x == 0 ? -infinity<float> : notANumber<float>;
  const float inside = x == infinity<float> ? x : result;
  return x > 0 ? inside : outside;
}

PARTITA_SCALAR float log1p(float x) {
  // What rounding took from the sum is put back, to first order.
  const float sum = 1 + x;
  const float correction = (x - (sum - 1)) / sum;
  return log(sum) + (isNotANumber(correction) ? 0 : correction);
}

PARTITA_SCALAR float tanh(float x) {
  // With t = e^2x - 1, formed without cancellation, tanh(x) = t / (t + 2).
  const auto [power, excess] = detail::splitExponential(detail::atMost(2 * abs(x), 20));
  const float scale = detail::powerOfTwo(power);
  const float t = excess * scale + (scale - 1);
  return __builtin_copysignf(t / (t + 2), x);
}

PARTITA_SCALAR float erf(float x) {
  const float magnitude = detail::atMost(abs(x), 4);
  // A minimax fit of erf(x) / x - 1 below 1.
  const float z = magnitude * magnitude;
  float ratio = 0.00518953567F + z * (-0.000802084222F + z * 7.88912294e-05F);
  ratio = 0.128379166F + z * (-0.37612626F + z * (0.112836003F + z * (-0.0268544443F + z * ratio)));
  const float near = magnitude * ratio + magnitude;
  // From 1 to 4, one of log2(1 - erf(x)), and one of 2^r for |r| <= 1/2. Their chain sets the pace,
  // so terms go in pairs.
  const float t = magnitude - 1, tt = t * t;
  const float logRest =
      (-2.66841674F + t * -3.80721235F) +
      tt * ((-1.21651936F + t * -0.0591879562F) + tt * (0.0130218426F + t * -0.00165972766F));
  const float shifted = logRest + detail::rounder;
  const float r = logRest - (shifted - detail::rounder), rr = r * r;
  const float fraction =
      (1.00000012F + r * 0.693146944F) +
      rr * ((0.240221202F + r * 0.0555071346F) + rr * (0.00967554655F + r * 0.00132764876F));
  const auto rest =
      bitCast<float>(bitCast<std::uint32_t>(fraction) + (bitCast<std::uint32_t>(shifted) << 23));
  return __builtin_copysignf(magnitude >= 1 ? 1 - rest : near, x);
}

} // namespace partita::runtime::math
