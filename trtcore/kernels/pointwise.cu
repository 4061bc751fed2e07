// An activation, perhaps times a gate's other half, to halves or to fp8. Each operand's rows may lie in wider ones.

extern "C" __global__ void __launch_bounds__(THREADS) pointwise(
    const Halves<8>* RESTRICT x, const Halves<8>* RESTRICT other, void* RESTRICT y, long long rows,
    float code_factor) {
  const long long index = (long long)blockIdx.x * THREADS + threadIdx.x, row = index / (WIDTH / 8);
  const int vector = index % (WIDTH / 8);
  let_next_start();
  wait_for_previous();
  if (row >= rows) return;
  float values[8], factors[8];
  load(x + row * (PITCH / 8) + START / 8 + vector, values);
  if (IS_GATED) load(other + row * (OTHER_PITCH / 8) + OTHER_START / 8 + vector, factors);
#pragma unroll
  for (int c = 0; c < 8; ++c) values[c] = ACTIVATION(values[c]) * (IS_GATED ? factors[c] : 1.f);
  const Halves<8> rounded = Halves<8>::of(values);
  if constexpr (ENCODES) {
    rounded.widen(values);
    static_cast<uint2*>(y)[index] = encode_fp8(values, code_factor);
  } else {
    static_cast<Halves<8>*>(y)[index] = rounded;
  }
}
