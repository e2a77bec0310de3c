// The scalar types and operations that kernels use on every target, in host and device code alike.
// Nothing here branches, so that loops over it vectorise.
#pragma once

#include "partita/runtime/Types.h"

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define PARTITA_SCALAR __host__ __device__ __forceinline__
#else
#define PARTITA_SCALAR __attribute__((always_inline)) inline
#endif

// Only Clang vectorises the processor's own half conversions.
#if defined(__clang__) && defined(__F16C__) && !defined(__CUDACC__)
#define PARTITA_NATIVE_HALF
#endif

namespace partita::runtime {

template <class T> constexpr T infinity = static_cast<T>(__builtin_huge_val());
template <class T> constexpr T notANumber = static_cast<T>(__builtin_nan(""));

template <class To, class From> PARTITA_SCALAR To bitCast(From value) {
  return __builtin_bit_cast(To, value);
}

template <class T> PARTITA_SCALAR bool isNotANumber(T value) {
  return value != value; // NOLINT(misc-redundant-expression)
}

/// NaN if either operand is.
template <class T> PARTITA_SCALAR T maximum(T a, T b) {
  const T larger = a > b ? a : b;
  return isNotANumber(a) ? a : larger;
}

/// NaN if either operand is.
template <class T> PARTITA_SCALAR T minimum(T a, T b) {
  const T smaller = a < b ? a : b;
  return isNotANumber(a) ? a : smaller;
}

template <class T> struct Sum {
  using Type = T;
  PARTITA_SCALAR static T identity() { return 0; }
  PARTITA_SCALAR static T combine(T a, T b) { return a + b; }
};

template <class T> struct Product {
  using Type = T;
  PARTITA_SCALAR static T identity() { return 1; }
  PARTITA_SCALAR static T combine(T a, T b) { return a * b; }
};

template <class T> struct Min {
  using Type = T;
  PARTITA_SCALAR static T identity() {
    if constexpr (std::is_floating_point_v<T>)
      return infinity<T>;
    else
      return static_cast<T>(INT64_MAX >> (64 - 8 * sizeof(T)));
  }
  PARTITA_SCALAR static T combine(T a, T b) { return minimum(a, b); }
};

template <class T> struct Max {
  using Type = T;
  PARTITA_SCALAR static T identity() { return static_cast<T>(-Min<T>::identity() - 1); }
  PARTITA_SCALAR static T combine(T a, T b) { return maximum(a, b); }
};

/// IEEE binary16, for storage only. Narrowing rounds to nearest even.
struct Half {
  std::uint16_t bits;

  Half() = default;

  PARTITA_SCALAR explicit Half(float value) : bits(narrow(value)) {}

  PARTITA_SCALAR explicit operator float() const {
#if defined(__CUDA_ARCH__)
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#elif defined(PARTITA_NATIVE_HALF)
    return static_cast<float>(bitCast<_Float16>(bits));
#else
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t magnitude = bits & 0x7FFFU;
    const auto subnormal =
        bitCast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    const std::uint32_t rebias = magnitude >= 0x7C00U ? 224U << 23 : 112U << 23;
    return bitCast<float>(sign | (magnitude < 0x400U ? subnormal : (magnitude << 13) + rebias));
#endif
  }

private:
  PARTITA_SCALAR static std::uint16_t narrow(float value) {
#if defined(__CUDA_ARCH__)
    std::uint16_t result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
    return result;
#elif defined(PARTITA_NATIVE_HALF)
    return bitCast<std::uint16_t>(static_cast<_Float16>(value));
#else
    const auto wide = bitCast<std::uint32_t>(value);
    const std::uint32_t magnitude = wide & 0x7FFFFFFFU;
    // Floats near 0.5 are spaced like subnormal halves, so the addition does the rounding.
    const std::uint32_t subnormal =
        bitCast<std::uint32_t>(bitCast<float>(magnitude) + 0.5F) - bitCast<std::uint32_t>(0.5F);
    const std::uint32_t normal = (magnitude - (112U << 23) + 0xFFFU + (magnitude >> 13 & 1)) >> 13;
    const std::uint32_t finite = magnitude < 113U << 23 ? subnormal : normal;
    const std::uint32_t special = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
    return static_cast<std::uint16_t>((wide >> 16 & 0x8000U) |
                                      (magnitude < 143U << 23 ? finite : special));
#endif
  }
};

/// The upper half of a float, for storage only. Narrowing rounds to nearest even.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;

  PARTITA_SCALAR explicit BFloat16(float value) : bits(narrow(value)) {}

  PARTITA_SCALAR explicit operator float() const {
    return bitCast<float>(static_cast<std::uint32_t>(bits) << 16);
  }

private:
  PARTITA_SCALAR static std::uint16_t narrow(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    std::uint16_t result;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(value));
    return result;
#else
    const auto wide = bitCast<std::uint32_t>(value);
    const std::uint32_t rounded = wide + 0x7FFFU + (wide >> 16 & 1);
    return static_cast<std::uint16_t>((isNotANumber(value) ? 0x7FC00000U : rounded) >> 16);
#endif
  }
};

/// Calls `body` with a column and its element in each view whose columns are adjacent in memory.
/// A GPU passes a run of columns here, and has an overload that moves whole vectors.
template <class Column, class Body, class... Elements>
__attribute__((flatten)) PARTITA_SCALAR auto adjacent(Column column, const Body &body,
                                                      Elements &...elements) {
  return body(column, elements...);
}

/// GELU is x (1 + tanh(geluLinear x + geluCubic x^3)) / 2. Each target has a `tanh` of its own.
constexpr float geluLinear = 0.7978845608F, geluCubic = 0.044715F * geluLinear;

template <class Tanh> PARTITA_SCALAR float gelu(float x, Tanh tanh) {
  return 0.5F * x * (1 + tanh(x * (geluLinear + geluCubic * x * x)));
}

template <class Tanh> PARTITA_SCALAR float geluSlope(float x, Tanh tanh) {
  const float t = tanh(x * (geluLinear + geluCubic * x * x));
  return 0.5F * (1 + t + x * (1 - t * t) * (geluLinear + 3 * geluCubic * x * x));
}

/// A number in [0, 1) that depends on `counter` alone: the top 24 bits of SplitMix64's output.
PARTITA_SCALAR float uniform(Index counter) {
  std::uint64_t mixed = static_cast<std::uint64_t>(counter) * 0x9E3779B97F4A7C15ULL;
  mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9ULL;
  mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBULL;
  // The finalizer's last step, x ^ x >> 31, leaves these bits as they are.
  return static_cast<float>(static_cast<std::int32_t>(mixed >> 40)) * 0x1p-24F;
}

} // namespace partita::runtime
