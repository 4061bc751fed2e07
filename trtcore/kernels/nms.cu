// Non-maximum suppression in three launches, whose work follows the number of valid boxes:
//   nms_sort     gathers the valid boxes of each RUN, and sorts them;
//   nms_merge    finds each one's place among all runs;
//   nms_suppress decides on a TILE of them at a time. Blocks take tiles in order, and each compares its own with the
//                boxes that earlier tiles keep, as they appear. So only the last of those comparisons waits.

using Key = unsigned long long;  // the score, turned so that the best is the least, and then the position
using Class = CLASS;

constexpr int PARTS = THREADS / TILE, WORDS = TILE / 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

struct State {
  unsigned long long progress;  // the tiles that are decided, above the number of boxes that they keep
  int next_tile, candidates;
};

__device__ inline Key key_of(float score, int position) {
  const unsigned bits = score == 0.f ? 0u : __float_as_uint(score);
  const unsigned turned = score != score ? 0u : bits >> 31 ? bits : 0x7fffffffu - bits;
  return (Key)turned << 32 | (unsigned)position;
}

extern "C" __global__ void __launch_bounds__(THREADS) nms_sort(
    const float* __restrict__ scores, const bool* __restrict__ valid, Key* __restrict__ keys, int* __restrict__ lengths,
    int count, int runs) {
  __shared__ Key run[RUN];
  __shared__ int filled;
  const int thread = threadIdx.x, lane = thread % 32, first = blockIdx.x % runs * RUN;
  const long long origin = (long long)(blockIdx.x / runs) * count;
  if (thread == 0) filled = 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < RUN / THREADS; ++i) {
    const int at = first + i * THREADS + thread;
    const float score = at < count ? scores[origin + at] : 0.f;
    const bool is_valid = at < count && valid[origin + at];
    const unsigned takers = __ballot_sync(ALL_LANES, is_valid);
    int start = 0;
    if (lane == 0 && takers) start = atomicAdd(&filled, __popc(takers));
    start = __shfl_sync(ALL_LANES, start, 0);
    if (is_valid) run[start + __popc(takers & ((1u << lane) - 1))] = key_of(score, at);
  }
  __syncthreads();
  const int length = filled;
  // A bitonic sort whose every exchange puts the lesser first, so that what lies past the length needs no filling.
  for (int size = 2; size / 2 < length; size *= 2) {
    for (int gap = size / 2; gap; gap /= 2) {
      const int low = (thread & ~(gap - 1)) * 2 + (thread & (gap - 1));
      const int high = gap == size / 2 ? low ^ (size - 1) : low + gap;
      if (high < length) {
        const Key a = run[low], b = run[high];
        if (b < a) run[low] = b, run[high] = a;
      }
      __syncthreads();
    }
  }
  for (int i = thread; i < length; i += THREADS) keys[(long long)blockIdx.x * RUN + i] = run[i];
  if (thread == 0) lengths[blockIdx.x] = length;
}

// It also clears the results and the state.
extern "C" __global__ void __launch_bounds__(TILE) nms_merge(
    const Key* __restrict__ keys, const int* __restrict__ lengths, int* __restrict__ order, State* __restrict__ states,
    long long* __restrict__ positions, long long* __restrict__ counts, int runs, int most_candidates, int most_kept) {
  const int blocks = runs * (RUN / TILE), slot = blockIdx.x % blocks * TILE + threadIdx.x, own = slot / RUN;
  const long long problem = blockIdx.x / blocks;
  keys += problem * runs * RUN, lengths += problem * runs;
  if (slot < most_kept) positions[problem * most_kept + slot] = 0;
  if (slot == 0) {
    int total = 0;
    for (int run = 0; run < runs; ++run) total += lengths[run];
    states[problem] = State{0, 0, min(total, most_candidates)};
    counts[problem] = 0;
  }
  int rank = slot % RUN;
  if (rank >= lengths[own]) return;
  const Key key = keys[slot];
  for (int run = 0; run < runs && rank < most_candidates; ++run) {
    int low = 0, high = run == own ? 0 : lengths[run];
    while (low < high) {
      const int middle = (low + high) / 2;
      if (keys[run * RUN + middle] < key) low = middle + 1;
      else high = middle;
    }
    rank += low;
  }
  if (rank < most_candidates) order[problem * most_candidates + rank] = (int)(unsigned)key;
}

// Products are rounded by themselves, as the frameworks' are on a CPU.
__device__ inline float area_of(float4 box) {
  if (CLOSED && (box.z < box.x || box.w < box.y)) return 0.f;
  return __fmul_rn(box.z - box.x + PIXEL_OFFSET, box.w - box.y + PIXEL_OFFSET);
}

// The IoU, with no NaN: that is infinity where it suppresses, and else 0.
__device__ inline float overlap(float4 a, float4 b) {
  if (CLOSED && (b.x > a.z || b.z < a.x || b.y > a.w || b.w < a.y)) return 0.f;
  const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x) + PIXEL_OFFSET;
  const float height = fminf(a.w, b.w) - fmaxf(a.y, b.y) + PIXEL_OFFSET;
  if (!CLOSED && !(width > 0.f && height > 0.f)) return 0.f;
  const float shared = __fmul_rn(width, height), ratio = __fdiv_rn(shared, area_of(a) + area_of(b) - shared);
  return ratio == ratio ? ratio : CLOSED ? __uint_as_float(0x7f800000u) : 0.f;
}

__device__ inline float adapted(float threshold, float eta) { return threshold > 0.5f ? threshold * eta : threshold; }

extern "C" __global__ void __launch_bounds__(THREADS) nms_suppress(
    const float* __restrict__ boxes, const Class* __restrict__ classes, const float* __restrict__ given_threshold,
    const int* __restrict__ order, State* states, float4* kept_boxes, Class* kept_classes, long long* positions,
    long long* counts, int count, int blocks, int sharers, int most_candidates, int most_kept, float fixed_threshold,
    float eta) {
  __shared__ float4 tile_boxes[TILE], earlier_boxes[TILE];
  __shared__ Class tile_classes[TILE], earlier_classes[TILE];
  __shared__ float worsts[PARTS][TILE];
  __shared__ unsigned rivals[WORDS][TILE];  // for each box, the bits of the earlier ones that would suppress it
  __shared__ unsigned keeps[WORDS];
  __shared__ unsigned long long seen_progress;
  __shared__ int ticket;

  // PARTS threads share the comparisons of each box.
  const int thread = threadIdx.x, own = thread % TILE, part = thread / TILE;
  const long long problem = blockIdx.x / blocks;
  State* state = states + problem;
  volatile unsigned long long* progress = &state->progress;
  const int candidates = most_kept ? state->candidates : 0;
  if ((int)(blockIdx.x % blocks) * TILE >= candidates) return;
  boxes += problem / sharers * count * 4, order += problem * most_candidates;
  kept_boxes += problem * most_kept, kept_classes += problem * most_kept, positions += problem * most_kept;

  for (;;) {
    // Tiles go to blocks as they ask, so a block waits only for those that are running.
    if (thread == 0) ticket = atomicAdd(&state->next_tile, 1);
    __syncthreads();
    const int tile = ticket, size = min(candidates - tile * TILE, TILE);
    if (size <= 0) return;
    const bool is_present = own < size;
    const int position = order[tile * TILE + (is_present ? own : 0)];
    const float* corners = boxes + 4ll * position;
    const float4 box = make_float4(corners[0], corners[1], corners[2], corners[3]);
    const Class kind = HAS_CLASSES ? classes[problem * count + position] : 0;
    float threshold = given_threshold ? *given_threshold : fixed_threshold;
    if (part == 0) tile_boxes[own] = box, tile_classes[own] = kind;
    __syncthreads();

    for (int word = part; word < WORDS && !ADAPTS; word += PARTS) {
      unsigned bits = 0;
      const int end = is_present ? min(own - word * 32, 32) : 0;
      for (int bit = 0; bit < end; ++bit) {
        const int other = word * 32 + bit;
        if ((!HAS_CLASSES || tile_classes[other] == kind) && overlap(tile_boxes[other], box) > threshold)
          bits |= 1u << bit;
      }
      rivals[word][own] = bits;
    }

    float worst = 0.f;
    int kept = 0;
    for (int decided = 0; decided < tile;) {
      if (thread == 0) {
        unsigned long long found;
        do found = *progress;
        while ((int)(found >> 32) == decided);
        __threadfence();
        seen_progress = found;
      }
      __syncthreads();
      const int published = (int)(unsigned)seen_progress;
      decided = (int)(seen_progress >> 32);
      if (published == most_kept) return;  // which every later tile sees too
      while (kept < published) {
        const int batch = min(published - kept, TILE);
        if (thread < batch) {  // from L2, since other blocks wrote them
          earlier_boxes[thread] = __ldcg(kept_boxes + kept + thread);
          if (HAS_CLASSES) earlier_classes[thread] = __ldcg(kept_classes + kept + thread);
        }
        __syncthreads();
        if (is_present && worst <= threshold) {
#pragma unroll 4
          for (int other = part; other < batch; other += PARTS)
            if (!HAS_CLASSES || earlier_classes[other] == kind) worst = fmaxf(worst, overlap(earlier_boxes[other], box));
        }
        kept += batch;
        __syncthreads();
      }
      __syncthreads();
    }
    worsts[part][own] = worst;
    if (thread < WORDS) keeps[thread] = 0;
    __syncthreads();
#pragma unroll
    for (int other = 0; other < PARTS; ++other) worst = fmaxf(worst, worsts[other][own]);

    bool is_kept = false;
    if (ADAPTS) {
      for (int i = 0; i < kept && threshold > 0.5f; ++i) threshold = adapted(threshold, eta);
      for (int next = 0; next < size; ++next) {
        const bool wins = thread == next && worst <= threshold;
        if (!__syncthreads_or(wins)) continue;
        if (wins) is_kept = true, keeps[own / 32] |= 1u << own % 32;
        if (!HAS_CLASSES || tile_classes[next] == kind) worst = fmaxf(worst, overlap(tile_boxes[next], box));
        threshold = adapted(threshold, eta);
      }
      __syncthreads();
    } else {
      // A box is kept if no rival is. After n rounds the first n are right, and a round that changes none has all right.
      for (bool has_changed = true; has_changed;) {
        unsigned beaten = 0;
        if (part == 0) {
#pragma unroll
          for (int word = 0; word < WORDS; ++word) beaten |= rivals[word][own] & keeps[word];
        }
        const bool was_kept = is_kept;
        is_kept = part == 0 && is_present && worst <= threshold && !beaten;
        const unsigned bits = __ballot_sync(ALL_LANES, is_kept);
        __syncthreads();
        if (part == 0 && own % 32 == 0) keeps[own / 32] = bits;
        has_changed = __syncthreads_or(is_kept != was_kept);
      }
    }

    int place = kept + __popc(keeps[own / 32] & ((1u << own % 32) - 1));
#pragma unroll
    for (int word = 0; word < WORDS; ++word) {
      const int more = __popc(keeps[word]);
      kept += more, place += word < own / 32 ? more : 0;
    }
    if (is_kept && place < most_kept) {
      kept_boxes[place] = box, positions[place] = position;
      if (HAS_CLASSES) kept_classes[place] = kind;
      __threadfence();
    }
    __syncthreads();
    kept = min(kept, most_kept);
    if (thread == 0) {
      counts[problem] = kept;
      __threadfence();
      *progress = (unsigned long long)(tile + 1) << 32 | (unsigned)kept;
    }
    if (kept == most_kept) return;
  }
}
