// A thread takes V channels and a tile of outputs, with the taps in registers, so it reads each input of the tile once.

// A small tile means few threads. Left alone, the compiler would spare registers and so wait for each load in turn.
#if TILE_H * TILE_W <= 8
#define BOUNDS __launch_bounds__(THREADS, 1)
#else
#define BOUNDS __launch_bounds__(THREADS)
#endif

extern "C" __global__ void BOUNDS depthwise(
    const Halves<V>* __restrict__ x, const Halves<V>* __restrict__ weight, const Halves<V>* __restrict__ bias,
    Halves<V>* __restrict__ y, int batch, int height, int width, int rows, int columns) {
  constexpr int VECTORS = CHANNELS / V;
  const unsigned across = (columns + TILE_W - 1) / TILE_W, down = (rows + TILE_H - 1) / TILE_H;
  const unsigned index = blockIdx.x * THREADS + threadIdx.x, vector = index % VECTORS, tile = index / VECTORS;
  const int first_column = tile % across * TILE_W, first_row = tile / across % down * TILE_H;
  const int sample = tile / across / down;
  if (sample >= batch) return;
  x += (long long)sample * height * width * VECTORS + vector;
  y += (long long)sample * rows * columns * VECTORS + vector;

  float taps[WINDOW_H * WINDOW_W][V], sums[TILE_H * TILE_W][V];
#pragma unroll
  for (int i = 0; i < WINDOW_H * WINDOW_W; ++i) load(weight + i * VECTORS + vector, taps[i]);
#pragma unroll
  for (int i = 0; i < TILE_H * TILE_W; ++i) load(bias + vector, sums[i]);

  constexpr int SPAN_H = (TILE_H - 1) * STRIDE + WINDOW_H, SPAN_W = (TILE_W - 1) * STRIDE + WINDOW_W;
  const int top = first_row * STRIDE - PAD_TOP, left = first_column * STRIDE - PAD_LEFT;
#pragma unroll
  for (int i = 0; i < SPAN_H; ++i) {
    float line[SPAN_W][V];
#pragma unroll
    for (int j = 0; j < SPAN_W; ++j) {
      Halves<V> pixel = {};
      if ((unsigned)(top + i) < (unsigned)height && (unsigned)(left + j) < (unsigned)width)
        pixel = x[((top + i) * width + left + j) * VECTORS];
      pixel.widen(line[j]);
    }
#pragma unroll
    for (int row = 0; row < TILE_H; ++row) {
      const int tap_row = i - row * STRIDE;
      if (tap_row < 0 || tap_row >= WINDOW_H) continue;
#pragma unroll
      for (int tap = 0; tap < WINDOW_W; ++tap)
#pragma unroll
        for (int column = 0; column < TILE_W; ++column)
#pragma unroll
          for (int c = 0; c < V; ++c)
            sums[row * TILE_W + column][c] += line[column * STRIDE + tap][c] * taps[tap_row * WINDOW_W + tap][c];
    }
  }

#pragma unroll
  for (int i = 0; i < TILE_H * TILE_W; ++i) {
    const int row = first_row + i / TILE_W, column = first_column + i % TILE_W;
#pragma unroll
    for (int c = 0; c < V; ++c) sums[i][c] = ACTIVATION(sums[i][c]);
    if (row < rows && column < columns) y[(row * columns + column) * VECTORS] = Halves<V>::of(sums[i]);
  }
}
