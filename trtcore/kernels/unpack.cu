// A thread turns 16 bytes of a packed weight into halves.

extern "C" __global__ void __launch_bounds__(THREADS) unpack(
    const uint4* __restrict__ codes, const unsigned short* __restrict__ scales, uint4* __restrict__ y, int vectors) {
  const long long index = (long long)blockIdx.x * THREADS + threadIdx.x;
  if (index >= vectors) return;
  const uint4 loaded = codes[index];
  const unsigned scale = twice(scales[index / VECTORS_PER_SCALE]);
#pragma unroll
  for (int i = 0; i < Format::PARTS; ++i) y[index * Format::PARTS + i] = Format::restored(Format::part(loaded, i, scale));
}
