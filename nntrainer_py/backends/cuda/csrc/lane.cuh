// What the formulas shared with the C kernels need, for a vector of one lane. NVRTC has no standard headers.
#pragma once

#define ONE_LANE
#define INLINE static __device__ __forceinline__
#define LANE(x) x
#define BY_LANE(x, formula) x = (formula)

typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef unsigned uint32_t;
typedef float vec;
typedef int ivec;
typedef unsigned uvec;

INLINE float splat(float x) { return x; }
INLINE float where(int condition, float a, float b) { return condition ? a : b; }

// Where either is NaN, these give b.
INLINE float max_of(float a, float b) { return a > b ? a : b; }
INLINE float min_of(float a, float b) { return a < b ? a : b; }

INLINE float magnitude(float x) { return fabsf(x); }
INLINE float square_root(float x) { return sqrtf(x); }
INLINE float exponential(float x) { return expf(x); }
INLINE float exponential_minus_one(float x) { return expm1f(min_of(30, x)); }  // it stops growing, as in C
INLINE float log_one_plus(float u) { return log1pf(u); }
INLINE float logarithm(float x) { return logf(x); }
