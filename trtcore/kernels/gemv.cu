// Up to three linear layers of one input of a few rows. A block takes 16 outputs, and its warps share the inputs.
// The weights are the tensor cores' left operand, straight from memory: a sum may take its terms in any order, so a
// thread's 16 bytes stand for whichever columns the instruction gives that thread, in both operands.

constexpr int WARPS = THREADS / 32, VECTORS = WIDTH / (8 * Format::PARTS), STRIDE = WARPS * 4;
constexpr int TILES_0 = (OUTPUTS_0 + 15) / 16, TILES_1 = (OUTPUTS_1 + 15) / 16;

// Each weight is read once, so it is kept from L1, which holds the input.
__device__ inline uint4 streamed(const uint4* from) {
  uint4 x;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(from));
  return x;
}

// A tile of 16 outputs by 8 rows gains the products of 16 inputs.
#define MULTIPLY_ADD(type)                                                                                        \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
      "{%0, %1, %2, %3};"                                                                                         \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                \
      : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(in.x), "r"(in.y))
__device__ inline void multiply_add(float16, float (&sums)[4], uint4 weights, uint2 in) { MULTIPLY_ADD("f16"); }
__device__ inline void multiply_add(bfloat16, float (&sums)[4], uint4 weights, uint2 in) { MULTIPLY_ADD("bf16"); }

template <typename T> __device__ T pick(int layer, T a, T b, T c) { return layer == 0 ? a : layer == 1 ? b : c; }

struct Batch {
  uint4 weights[UNROLL][2];
  unsigned short scales[UNROLL][2];
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) gemv(
    const uint4* x, int rows,
    const uint4* weight_0, const unsigned short* scales_0, const unsigned short* bias_0, unsigned short* y_0,
    const uint4* weight_1, const unsigned short* scales_1, const unsigned short* bias_1, unsigned short* y_1,
    const uint4* weight_2, const unsigned short* scales_2, const unsigned short* bias_2, unsigned short* y_2) {
  __shared__ float parts[WARPS][ROW_TILES * 8][17];
  let_next_start();
  const int layer = (blockIdx.x >= TILES_0) + (blockIdx.x >= TILES_0 + TILES_1);
  const int outputs = pick(layer, OUTPUTS_0, OUTPUTS_1, OUTPUTS_2);
  const int first = 16 * (blockIdx.x - pick(layer, 0, TILES_0, TILES_0 + TILES_1));
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const uint4* weights[2];
  const unsigned short* scales[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const long long output = min(first + group + 8 * r, outputs - 1);
    weights[r] = pick(layer, weight_0, weight_1, weight_2) + output * VECTORS;
    scales[r] = pick(layer, scales_0, scales_1, scales_2) + output * (VECTORS / VECTORS_PER_SCALE);
  }
  // A warp's loads are neighbours, so that each row is read in long runs.
  const auto vector_at = [=](int start, int u) { return start + (warp * UNROLL + u) * 4 + member; };
  const auto is_inside = [](int vector) { return VECTORS % (STRIDE * UNROLL) == 0 || vector < VECTORS; };
  const auto fetch = [&](int start, Batch& batch) {
#pragma unroll
    for (int u = 0; u < UNROLL; ++u)
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const int vector = vector_at(start, u);
        batch.weights[u][r] = is_inside(vector) ? streamed(weights[r] + vector) : uint4{};
        if (Format::IS_SCALED) batch.scales[u][r] = is_inside(vector) ? __ldg(scales[r] + vector / VECTORS_PER_SCALE) : 0;
      }
  };

  Batch batch;
  fetch(0, batch);
  wait_for_previous();
  float sums[ROW_TILES][4] = {};
#pragma unroll 1
  for (int start = 0;;) {
#pragma unroll
    for (int u = 0; u < UNROLL; ++u)
#pragma unroll
      for (int p = 0; p < Format::PARTS; ++p) {
        const int vector = vector_at(start, u);
        const uint4 a = Format::part(batch.weights[u][0], p, twice(batch.scales[u][0]));
        const uint4 b = Format::part(batch.weights[u][1], p, twice(batch.scales[u][1]));
#pragma unroll
        for (int t = 0; t < ROW_TILES; ++t) {
          const int row = 8 * t + group;
          const bool is_read = row < rows && is_inside(vector);
          const uint4 in = Format::arranged(is_read ? x[row * (WIDTH / 8) + vector * Format::PARTS + p] : uint4{});
          multiply_add(Half{}, sums[t], {a.x, b.x, a.y, b.y}, {in.x, in.y});
          multiply_add(Half{}, sums[t], {a.z, b.z, a.w, b.w}, {in.z, in.w});
        }
      }
    if ((start += STRIDE * UNROLL) >= VECTORS) break;
    fetch(start, batch);
  }

#pragma unroll
  for (int t = 0; t < ROW_TILES; ++t)
#pragma unroll
    for (int i = 0; i < 4; ++i) parts[warp][8 * t + 2 * member + i % 2][group + i / 2 * 8] = sums[t][i];
  __syncthreads();
  const unsigned short* bias = pick(layer, bias_0, bias_1, bias_2);
  for (int place = threadIdx.x; place < rows * 16; place += THREADS) {
    const int row = place / 16, output = first + place % 16;
    if (output >= outputs) continue;
    float sum = bias ? Half::unpack(bias[output]).x : 0.f;
#pragma unroll
    for (int w = 0; w < WARPS; ++w) sum += parts[w][row][place % 16];
    pick(layer, y_0, y_1, y_2)[(long long)row * outputs + output] = Half::pack(ACTIVATION(sum), 0.f);
  }
}
