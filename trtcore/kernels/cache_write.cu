// Each row of the grid makes one tensor, a thread for each element. The tensors' CASES are written for the model.

template <typename Type> struct Stored {
  unsigned short bits;
  __device__ Stored(float x) : bits(Type::pack(x, 0.f)) {}
  __device__ operator float() const { return Type::unpack(bits).x; }
};

// As an engine does, it counts a negative start from the end, and writes nothing beyond the cache.
__device__ inline int inside(long long start, int tokens, int length) {
  return min(max(start < 0 ? start + length : start, 0ll), (long long)length - tokens);
}

extern "C" __global__ void __launch_bounds__(THREADS) cache_write(PARAMETERS) {
  let_next_start();
  const unsigned index = blockIdx.x * THREADS + threadIdx.x;
  wait_for_previous();
  switch (blockIdx.y) { CASES }
}
