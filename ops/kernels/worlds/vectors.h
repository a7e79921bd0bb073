// Points, matrices and affine maps in space, for both devices.
#pragma once

#include <math.h>
#include <string.h>

#include "core/op.h"

// For long functions with many callers, which would be slow to compile if they were inlined.
#ifdef __CUDACC__
#define FLOWOPS_CALLED inline __host__ __device__ __noinline__
#else
#define FLOWOPS_CALLED inline
#endif

namespace flowops::worlds {

constexpr float kPi = 3.14159265f;

// These give `b` if `a` is NaN. On a CPU, libm's own are calls.
FLOWOPS_INLINE float Min(float a, float b) { return a < b ? a : b; }
FLOWOPS_INLINE float Max(float a, float b) { return a > b ? a : b; }
FLOWOPS_INLINE float Clamp(float value, float low, float high) {
  return Min(Max(value, low), high);
}

FLOWOPS_INLINE int Floor(float value) {
  value = Clamp(value, -1e9f, 1e9f);
#if defined(__CUDACC__) && defined(__CUDA_ARCH__)
  return __float2int_rd(value);
#else
  const int whole = static_cast<int>(value);
  return whole - (value < whole);
#endif
}

// A GPU has single instructions for these, which are right to two units in the last place.
#if defined(__CUDACC__) && defined(__CUDA_ARCH__)
FLOWOPS_INLINE float Inverse(float value) { return __fdividef(1, value); }
FLOWOPS_INLINE float InverseRoot(float value) { return rsqrtf(value); }
FLOWOPS_INLINE float Log2(float value) { return __log2f(value); }
#else
FLOWOPS_INLINE float Inverse(float value) { return 1 / value; }
FLOWOPS_INLINE float InverseRoot(float value) { return 1 / sqrtf(value); }
FLOWOPS_INLINE float Log2(float value) { return log2f(value); }
#endif

FLOWOPS_INLINE float Root(float value) { return value * InverseRoot(value + 1e-30f); }
// For a positive `base`.
FLOWOPS_INLINE float Power(float base, float exponent) { return exp2f(exponent * Log2(base)); }

// From 1 up to 2, by the 23 bits below the top nine. Converting an integer is slower on a GPU.
FLOWOPS_INLINE float OneAndFraction(uint32_t bits) {
  bits = (bits & 0x7fffff) | 0x3f800000;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

struct Vec3 {
  float x, y, z;
};

FLOWOPS_INLINE Vec3 Even(float value) { return {value, value, value}; }
FLOWOPS_INLINE Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
FLOWOPS_INLINE Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
FLOWOPS_INLINE Vec3 operator*(Vec3 a, Vec3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
FLOWOPS_INLINE Vec3 operator*(Vec3 a, float by) { return a * Even(by); }
FLOWOPS_INLINE Vec3 operator-(Vec3 a) { return a * -1; }
FLOWOPS_INLINE void operator+=(Vec3& a, Vec3 b) { a = a + b; }
FLOWOPS_INLINE Vec3 Abs(Vec3 a) { return {fabsf(a.x), fabsf(a.y), fabsf(a.z)}; }
FLOWOPS_INLINE Vec3 Reciprocal(Vec3 a) { return {Inverse(a.x), Inverse(a.y), Inverse(a.z)}; }
FLOWOPS_INLINE Vec3 Blend(Vec3 a, Vec3 b, float share) { return a + (b - a) * share; }
FLOWOPS_INLINE float Mean(Vec3 a) { return (a.x + a.y + a.z) * (1 / 3.f); }
FLOWOPS_INLINE float Dot(Vec3 a, Vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
FLOWOPS_INLINE float Length(Vec3 a) { return sqrtf(Dot(a, a)); }
FLOWOPS_INLINE Vec3 Unit(Vec3 a) { return a * InverseRoot(Dot(a, a) + 1e-20f); }
FLOWOPS_INLINE Vec3 Cross(Vec3 a, Vec3 b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

struct Mat3 {
  Vec3 x, y, z;  // the rows
};

FLOWOPS_INLINE Mat3 Diagonal(Vec3 a) { return {{a.x, 0, 0}, {0, a.y, 0}, {0, 0, a.z}}; }
FLOWOPS_INLINE Mat3 Transposed(const Mat3& m) {
  return {{m.x.x, m.y.x, m.z.x}, {m.x.y, m.y.y, m.z.y}, {m.x.z, m.y.z, m.z.z}};
}
FLOWOPS_INLINE Vec3 operator*(const Mat3& m, Vec3 a) {
  return {Dot(m.x, a), Dot(m.y, a), Dot(m.z, a)};
}
FLOWOPS_CALLED Mat3 operator*(const Mat3& left, const Mat3& right) {
  const Mat3 columns = Transposed(right);
  return {columns * left.x, columns * left.y, columns * left.z};
}

// About the axis of `turn`, by its length in radians.
FLOWOPS_CALLED Mat3 Rotation(Vec3 turn) {
  const float half = Length(turn) / 2, sine = sinf(half), fall = 2 * sine * sine;
  const Vec3 axis = Unit(turn), skew = axis * (2 * sine * cosf(half));
  return {axis * (axis.x * fall) + Vec3{1 - fall, -skew.z, skew.y},
          axis * (axis.y * fall) + Vec3{skew.z, 1 - fall, -skew.x},
          axis * (axis.z * fall) + Vec3{-skew.y, skew.x, 1 - fall}};
}

struct alignas(16) Affine {
  Mat3 linear;
  Vec3 shift;
};

FLOWOPS_INLINE Vec3 operator*(const Affine& map, Vec3 point) {
  return map.linear * point + map.shift;
}

// a + share * b, entry by entry.
FLOWOPS_INLINE Affine AddScaled(const Affine& a, float share, const Affine& b) {
  const Mat3 &m = a.linear, &n = b.linear;
  return {{m.x + n.x * share, m.y + n.y * share, m.z + n.z * share}, a.shift + b.shift * share};
}

}  // namespace flowops::worlds
