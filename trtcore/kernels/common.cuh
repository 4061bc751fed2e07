// Vectors of halves, activations and sums. It includes no header, so that NVRTC alone compiles it.

struct float16 {
  static __device__ float2 unpack(unsigned pair) {
    float2 x;
    asm("{ .reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
        : "=f"(x.x), "=f"(x.y) : "r"(pair));
    return x;
  }
  static __device__ unsigned pack(float low, float high) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
  }
};

struct bfloat16 {
  static __device__ float2 unpack(unsigned pair) {
    return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u));
  }
  static __device__ unsigned pack(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
  }
};

using Half = HALF;

// N halves, which one instruction loads or stores.
template <int N> struct alignas(2 * N) Halves {
  unsigned pairs[N / 2];

  __device__ void widen(float (&x)[N]) const {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      float2 pair = Half::unpack(pairs[i]);
      x[2 * i] = pair.x, x[2 * i + 1] = pair.y;
    }
  }
  static __device__ Halves of(const float (&x)[N]) {
    Halves made;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) made.pairs[i] = Half::pack(x[2 * i], x[2 * i + 1]);
    return made;
  }
};

template <typename Vector, int N> __device__ void load(const Vector* from, float (&x)[N]) {
  const Vector loaded = *from;
  loaded.widen(x);
}

// Eight values times `factor` as float8 E4M3, saturated.
template <int N> __device__ uint2 encode_fp8(const float (&x)[N], float factor) {
  unsigned short pairs[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pairs[i]) : "f"(x[2 * i] * factor), "f"(x[2 * i + 1] * factor));
  return make_uint2(pairs[0] | (unsigned)pairs[1] << 16, pairs[2] | (unsigned)pairs[3] << 16);
}

// A kernel that OVERLAPS starts while the one before it runs. Until it has waited, it may read only weights. Its other
// pointers must not be `__restrict__`, or the compiler may move their loads before the wait.
#if OVERLAPS && __CUDA_ARCH__ >= 900
#define RESTRICT
__device__ inline void let_next_start() { asm volatile("griddepcontrol.launch_dependents;"); }
__device__ inline void wait_for_previous() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else
#define RESTRICT __restrict__
__device__ inline void let_next_start() {}
__device__ inline void wait_for_previous() {}
#endif

// Comparisons, since fminf and fmaxf would drop a NaN.
__device__ inline float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
__device__ inline float logistic(float x) { return __fdividef(1.f, 1.f + __expf(-x)); }

__device__ inline float identity(float x) { return x; }
__device__ inline float relu(float x) { return x < 0.f ? 0.f : x; }
__device__ inline float relu6(float x) { return clamp(x, 0.f, 6.f); }
__device__ inline float silu(float x) { return x * logistic(x); }
__device__ inline float hard_swish(float x) { return x * __saturatef(x * (1.f / 6.f) + 0.5f); }
__device__ inline float gelu_tanh(float x) { return x * logistic(x * (1.5957691216f + 0.0713548163f * x * x)); }
__device__ inline float gelu_erf(float x) { return 0.5f * x * (1.f + erff(x * 0.7071067812f)); }

// Over each run of COUNT lanes.
template <int COUNT = 32> __device__ float warp_sum(float x) {
#pragma unroll
  for (int gap = COUNT / 2; gap; gap /= 2) x += __shfl_xor_sync(0xffffffffu, x, gap);
  return x;
}
