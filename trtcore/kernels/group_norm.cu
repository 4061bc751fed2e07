// A block takes one chunk of one sample's pixels, LINES of them at a time, and a thread keeps to eight channels.
// Means and squared deviations are merged, never sums of squares, which cancel where the mean is large.

constexpr int VECTORS = CHANNELS / 8, LINES = THREADS / VECTORS, GROUP_SIZE = CHANNELS / GROUPS, WARPS = THREADS / 32;

__device__ inline int chunk_start(int chunk, int pixels) { return (long long)chunk * pixels / CHUNKS; }

// The mean and the sum of squared deviations of `count` parts, for a whole warp. A part gives (mean, sum, size).
template <typename Part> __device__ float2 merged(int count, float size, Part part) {
  float total = 0.f, squares = 0.f;
  for (int i = threadIdx.x % 32; i < count; i += 32) total += part(i).x * part(i).z;
  const float mean = size ? warp_sum(total) / size : 0.f;
  for (int i = threadIdx.x % 32; i < count; i += 32) {
    const float3 each = part(i);
    if (each.z) squares += each.y + each.z * (each.x - mean) * (each.x - mean);
  }
  return make_float2(mean, warp_sum(squares));
}

extern "C" __global__ void __launch_bounds__(THREADS) group_norm_moments(
    const Halves<8>* __restrict__ x, float2* __restrict__ moments, int pixels) {
  __shared__ float2 parts[LINES * CHANNELS];
  const int sample = blockIdx.x / CHUNKS, chunk = blockIdx.x % CHUNKS;
  const int start = chunk_start(chunk, pixels), length = chunk_start(chunk + 1, pixels) - start;
  const int vector = threadIdx.x % VECTORS, line = threadIdx.x / VECTORS;
  const auto taken = [=](int line) { return (float)((length - line + LINES - 1) / LINES); };
  x += ((long long)sample * pixels + start) * VECTORS + vector;
  if (line < LINES) {
    float first[8] = {}, sums[8] = {}, squares[8] = {};
    if (line < length) load(x + line * VECTORS, first);
#pragma unroll 4
    for (int pixel = line + LINES; pixel < length; pixel += LINES) {
      float values[8];
      load(x + pixel * VECTORS, values);
#pragma unroll
      for (int c = 0; c < 8; ++c) sums[c] += values[c] - first[c], squares[c] += (values[c] - first[c]) * (values[c] - first[c]);
    }
    const float share = 1.f / fmaxf(taken(line), 1.f);
#pragma unroll
    for (int c = 0; c < 8; ++c)
      parts[line * CHANNELS + vector * 8 + c] = make_float2(first[c] + sums[c] * share, squares[c] - sums[c] * sums[c] * share);
  }
  __syncthreads();
  for (int group = threadIdx.x / 32; group < GROUPS; group += WARPS) {
    const float2 found = merged(LINES * GROUP_SIZE, (float)length * GROUP_SIZE, [&](int i) {
      const float2 part = parts[i / GROUP_SIZE * CHANNELS + group * GROUP_SIZE + i % GROUP_SIZE];
      return make_float3(part.x, part.y, taken(i / GROUP_SIZE));
    });
    if (threadIdx.x % 32 == 0) moments[((long long)sample * GROUPS + group) * CHUNKS + chunk] = found;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) group_norm(
    const Halves<8>* __restrict__ x, const Halves<8>* __restrict__ scale, const Halves<8>* __restrict__ bias,
    Halves<8>* __restrict__ y, const float2* __restrict__ moments, int pixels, float epsilon) {
  __shared__ float2 statistics[GROUPS];
  __shared__ float sizes[CHUNKS];
  // Last chunk first: the cache still holds what the kernel before read last.
  const int block = gridDim.x - 1 - blockIdx.x, sample = block / CHUNKS, chunk = block % CHUNKS;
  for (int i = threadIdx.x; i < CHUNKS; i += THREADS)
    sizes[i] = (float)(chunk_start(i + 1, pixels) - chunk_start(i, pixels)) * GROUP_SIZE;
  __syncthreads();
  const float size = (float)pixels * GROUP_SIZE;
  for (int group = threadIdx.x / 32; group < GROUPS; group += WARPS) {
    const float2* own = moments + ((long long)sample * GROUPS + group) * CHUNKS;
    const float2 found = merged(CHUNKS, size, [&](int i) { return make_float3(own[i].x, own[i].y, sizes[i]); });
    if (threadIdx.x % 32 == 0) statistics[group] = make_float2(found.x, rsqrtf(clamp(found.y / size, 0.f, 3e38f) + epsilon));
  }
  __syncthreads();

  const int vector = threadIdx.x % VECTORS, line = threadIdx.x / VECTORS;
  if (line >= LINES) return;
  float means[8], factors[8], shifts[8];
  load(scale + vector, factors);
  load(bias + vector, shifts);
#pragma unroll
  for (int c = 0; c < 8; ++c) {
    const float2 own = statistics[(vector * 8 + c) / GROUP_SIZE];
    means[c] = own.x, factors[c] *= own.y;
  }
  const int start = chunk_start(chunk, pixels), length = chunk_start(chunk + 1, pixels) - start;
  const long long offset = ((long long)sample * pixels + start) * VECTORS + vector;
  x += offset, y += offset;
#pragma unroll 4
  for (int pixel = length - 1 - line; pixel >= 0; pixel -= LINES) {
    float values[8];
    load(x + pixel * VECTORS, values);
#pragma unroll
    for (int c = 0; c < 8; ++c) values[c] = ACTIVATION((values[c] - means[c]) * factors[c] + shifts[c]);
    y[pixel * VECTORS] = Halves<8>::of(values);
  }
}
