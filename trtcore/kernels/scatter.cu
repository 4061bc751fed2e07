// Combines updates [outer, count, width] into a result [outer, length, width] that has its first contents.
// The indices are [outer or 1, count, width or 1], as OWN_OUTER and OWN_WIDTH say.

using Element = ELEMENT;
using Index = INDEX;
using Bits = BITS;  // unsigned, and as wide as an element

constexpr int EACH = 4;  // the elements of a thread

struct Scatter {
  const Index* indices;
  Element* result;
  unsigned count, length, width;

  // Where an update goes; null if it is dropped.
  __device__ Element* target(unsigned at) const {
    const unsigned row = at / width, column = at - row * width, outer = row / count;
    const unsigned line = OWN_OUTER ? row : row - outer * count;
    long long place = indices[OWN_WIDTH ? line * width + column : line];
    if (place < 0) place += length;
    return place < 0 || place >= length ? nullptr : result + ((outer * length + (unsigned)place) * width + column);
  }
};

__device__ inline Element prod_of(Element old, Element x) { return old * x; }
__device__ inline Element min_of(Element old, Element x) { return x < old || x != x ? x : old; }
__device__ inline Element max_of(Element old, Element x) { return x > old || x != x ? x : old; }

__device__ inline void add(float* to, float x) { atomicAdd(to, x); }
template <typename Integer> __device__ void add(Integer* to, Integer x) { atomicAdd((Bits*)to, (Bits)x); }

__device__ inline void combine(Element* to, Element x) {
#if IS_SUM
  add(to, x);
#else
  union { Element value; Bits bits; } old, made;
  old.bits = *(volatile Bits*)to;
  for (;;) {
    made.value = COMBINED(old.value, x);
    if (made.bits == old.bits) return;
    const Bits found = atomicCAS((Bits*)to, old.bits, made.bits);
    if (found == old.bits) return;
    old.bits = found;
  }
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS) scatter_reduce(
    const Index* __restrict__ indices, const Element* __restrict__ updates, Element* result, unsigned total,
    unsigned count, unsigned length, unsigned width) {
  const Scatter scatter{indices, result, count, length, width};
  const unsigned first = blockIdx.x * (THREADS * EACH);
#if ADDS_VECTORS && __CUDA_ARCH__ >= 900
  // A caller's own tensors need not be aligned.
  if (width % EACH == 0 && ((unsigned long long)updates | (unsigned long long)result) % sizeof(float4) == 0) {
    const unsigned at = first + threadIdx.x * EACH;
    if (at >= total) return;
    const float4 x = __ldcs((const float4*)(updates + at));  // read once, so the cache is left to the result
    if (Element* to = scatter.target(at))
      asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                   :: "l"(__cvta_generic_to_global(to)), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w) : "memory");
    return;
  }
#endif
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    const unsigned at = first + i * THREADS + threadIdx.x;
    if (at >= total) return;
    if (Element* to = scatter.target(at)) combine(to, updates[at]);
  }
}
