// LANES threads take one row, eight values each: a whole block, or part of a warp. A buffer that is not wanted is null.

constexpr int VECTORS = WIDTH / 8, WARPS = THREADS / 32;

// What `Halves<8>` is to halves. The sum of a float32 residual stream stays float32.
struct alignas(16) Floats {
  float values[8];

  __device__ void widen(float (&x)[8]) const {
#pragma unroll
    for (int c = 0; c < 8; ++c) x[c] = values[c];
  }
  static __device__ Floats of(const float (&x)[8]) { return {{x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]}}; }
};

__device__ float row_mean(float x, float* parts) {
  x = warp_sum<(LANES < 32 ? LANES : 32)>(x);
  if (LANES > 32) {
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = x;
    __syncthreads();
    x = 0.f;
#pragma unroll
    for (int i = 0; i < WARPS; ++i) x += parts[i];
  }
  return x * (1.f / WIDTH);
}

extern "C" __global__ void __launch_bounds__(THREADS) row_norm(
    const X_TYPE* RESTRICT x, const RESIDUAL_TYPE* RESTRICT residual, const SUM_TYPE* RESTRICT scale,
    const SUM_TYPE* RESTRICT bias, SUM_TYPE* RESTRICT sum, Halves<8>* RESTRICT y,
    uint2* RESTRICT codes, int rows, float epsilon, float code_factor) {
  __shared__ float parts[2][WARPS];
  let_next_start();
  wait_for_previous();
  const unsigned vector = threadIdx.x % LANES, row = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
  const bool is_inside = vector < VECTORS && row < rows;
  const long long place = (long long)row * VECTORS + vector;
  float values[8] = {}, others[8], factors[8], shifts[8] = {};
  if (is_inside) {
    load(x + place, values);
    load(scale + vector, factors);
    if (CENTRES) load(bias + vector, shifts);
    if (HAS_RESIDUAL) {
      load(residual + place, others);
#pragma unroll
      for (int c = 0; c < 8; ++c) values[c] += others[c];
      const SUM_TYPE rounded = SUM_TYPE::of(values);
      rounded.widen(values);
      if (sum) sum[place] = rounded;
    }
  }
  float total = 0.f, squares = 0.f;
#pragma unroll
  for (int c = 0; c < 8; ++c) total += values[c];
  const float mean = CENTRES ? row_mean(total, parts[0]) : 0.f;
#pragma unroll
  for (int c = 0; c < 8; ++c) values[c] -= mean, squares += values[c] * values[c];
  const float factor = rsqrtf(row_mean(is_inside ? squares : 0.f, parts[1]) + epsilon);
  if (!is_inside) return;
#pragma unroll
  for (int c = 0; c < 8; ++c) values[c] = values[c] * factor * factors[c] + shifts[c];
  const Halves<8> rounded = Halves<8>::of(values);
  if (y) y[place] = rounded;
  if constexpr (ENCODES) {
    rounded.widen(values);
    codes[place] = encode_fp8(values, code_factor);
  }
}
