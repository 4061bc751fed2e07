// Attention of one query. A block takes HEADS heads that share their keys, and one of SPLITS parts of the keys from
// the first that the mask shows to the last. LANES threads take one key, eight values each.

constexpr int WARPS = THREADS / 32, VECTORS = SIZE / 8, KEYS_AT_ONCE = THREADS / LANES, UNROLL = HEADS > 2 ? 2 : 4;
constexpr float LOG2_E = 1.4426950409f;
#define NOTHING __int_as_float(0xff800000)

__device__ inline float penalty(const unsigned char* mask, long long place) { return mask[place] ? 0.f : NOTHING; }
__device__ inline float penalty(const unsigned short* mask, long long place) { return Half::unpack(mask[place]).x; }

// Of a score against the highest one. Where no key has been seen, both are minus infinity.
__device__ inline float weight_of(float score, float highest) {
  return score == NOTHING ? 0.f : exp2f((score - highest) * LOG2_E);
}

// A part of a softmax's weighted sum: the highest score, the total weight, and the sum.
struct alignas(16) Part {
  float sums[SIZE], highest, total;
};

template <int COUNT> __device__ void merge(const Part* parts, int c, float& highest, float& total, float& sum) {
  highest = NOTHING, total = sum = 0.f;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) highest = fmaxf(highest, parts[i].highest);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    const float weight = weight_of(parts[i].highest, highest);
    total += weight * parts[i].total, sum += weight * parts[i].sums[c];
  }
}

__device__ inline unsigned short mean_of(float sum, float total) {
  return Half::pack(total == 0.f ? 0.f : sum / total, 0.f);
}

extern "C" __global__ void __launch_bounds__(THREADS) attend(
    const Halves<8>* query, const Halves<8>* key, const Halves<8>* value, const MASK_TYPE* mask, unsigned short* y,
    Part* split_parts, int length, int mask_batch_stride, int mask_head_stride, float scale) {
  __shared__ Part parts[HEADS][WARPS];
  __shared__ int ends[2][WARPS];
  let_next_start();
  const int head = blockIdx.x * HEADS, batch = blockIdx.y, warp = threadIdx.x / 32, vector = threadIdx.x % LANES;
  const long long first_key = ((long long)batch * (ALL_HEADS / GROUP) + head / GROUP) * length;
  const long long first_penalty = (long long)batch * mask_batch_stride + (long long)head * mask_head_stride;
  const bool is_inside = vector < VECTORS;
  wait_for_previous();

  float q[HEADS][8] = {};
#pragma unroll
  for (int h = 0; h < HEADS; ++h)
    if (is_inside) load(query + ((long long)batch * ALL_HEADS + head + h) * VECTORS + vector, q[h]);
  int start = 0, end = length;
  if (IS_MASKED) {
    start = length, end = 0;
#pragma unroll 8
    for (int k = threadIdx.x; k < length; k += THREADS)
#pragma unroll
      for (int h = 0; h < (HEADS_SHARE_MASK ? 1 : HEADS); ++h)
        if (penalty(mask, first_penalty + h * mask_head_stride + k) != NOTHING) start = min(start, k), end = k + 1;
    start = __reduce_min_sync(~0u, start), end = __reduce_max_sync(~0u, end);
    if (threadIdx.x % 32 == 0) ends[0][warp] = start, ends[1][warp] = end;
    __syncthreads();
#pragma unroll
    for (int w = 0; w < WARPS; ++w) start = min(start, ends[0][w]), end = max(end, ends[1][w]);
  }
  const int share = (max(end - start, 0) + SPLITS - 1) / SPLITS;
  start += blockIdx.z * share, end = min(end, start + share);

  float highest[HEADS], totals[HEADS] = {}, sums[HEADS][8] = {};
#pragma unroll
  for (int h = 0; h < HEADS; ++h) highest[h] = NOTHING;
  for (int base = start; base < end; base += UNROLL * KEYS_AT_ONCE) {
    Halves<8> keys[UNROLL] = {}, values[UNROLL] = {};
    float scores[UNROLL][HEADS];
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      const int k = base + u * KEYS_AT_ONCE + threadIdx.x / LANES;
      if (k < end && is_inside)
        keys[u] = key[(first_key + k) * VECTORS + vector], values[u] = value[(first_key + k) * VECTORS + vector];
#pragma unroll
      for (int h = 0; h < HEADS; ++h)
        scores[u][h] = k >= end ? NOTHING
                       : IS_MASKED ? penalty(mask, first_penalty + (HEADS_SHARE_MASK ? 0 : h * mask_head_stride) + k) : 0.f;
    }
#pragma unroll
    for (int u = 0; u < UNROLL; ++u) {
      float k[8];
      keys[u].widen(k);
#pragma unroll
      for (int h = 0; h < HEADS; ++h) {
        float dot = 0.f;
#pragma unroll
        for (int c = 0; c < 8; ++c) dot += q[h][c] * k[c];
        dot = warp_sum<LANES>(dot);
        if (scores[u][h] != NOTHING) scores[u][h] += dot * scale;
      }
    }
#pragma unroll
    for (int h = 0; h < HEADS; ++h) {
      float top = highest[h];
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) top = fmaxf(top, scores[u][h]);
      const float kept = weight_of(highest[h], top);
      highest[h] = top, totals[h] *= kept;
#pragma unroll
      for (int c = 0; c < 8; ++c) sums[h][c] *= kept;
#pragma unroll
      for (int u = 0; u < UNROLL; ++u) {
        const float weight = weight_of(scores[u][h], top);
        float v[8];
        values[u].widen(v);
        totals[h] += weight;
#pragma unroll
        for (int c = 0; c < 8; ++c) sums[h][c] += weight * v[c];
      }
    }
  }

#pragma unroll
  for (int h = 0; h < HEADS; ++h) {
    float top = highest[h];
#pragma unroll
    for (int gap = LANES; gap < 32; gap *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, gap));
    const float kept = weight_of(highest[h], top);
    const auto over_keys = [kept](float x) {
      x *= kept;
#pragma unroll
      for (int gap = LANES; gap < 32; gap *= 2) x += __shfl_xor_sync(~0u, x, gap);
      return x;
    };
    const float total = over_keys(totals[h]);
    if (threadIdx.x % 32 == 0) parts[h][warp].highest = top, parts[h][warp].total = total;
#pragma unroll
    for (int c = 0; c < 8; ++c) {
      const float sum = over_keys(sums[h][c]);
      if (threadIdx.x % 32 < VECTORS) parts[h][warp].sums[8 * vector + c] = sum;
    }
  }
  __syncthreads();
  for (int place = threadIdx.x; place < HEADS * SIZE; place += THREADS) {
    const int h = place / SIZE, c = place % SIZE;
    const long long row = (long long)batch * ALL_HEADS + head + h;
    float top, total, sum;
    merge<WARPS>(parts[h], c, top, total, sum);
    if (SPLITS == 1) {
      y[row * SIZE + c] = mean_of(sum, total);
    } else {
      Part& part = split_parts[row * SPLITS + blockIdx.z];
      part.sums[c] = sum;
      if (c == 0) part.highest = top, part.total = total;
    }
  }
}

extern "C" __global__ void __launch_bounds__(SIZE) join_splits(const Part* split_parts, unsigned short* y) {
  let_next_start();
  wait_for_previous();
  float top, total, sum;
  merge<SPLITS>(split_parts + (long long)blockIdx.x * SPLITS, threadIdx.x, top, total, sum);
  y[(long long)blockIdx.x * SIZE + threadIdx.x] = mean_of(sum, total);
}
