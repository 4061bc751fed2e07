// The forms of a weight. Each turns 16 loaded bytes into PARTS runs of eight halves, as four pairs each.
// `arranged` puts eight other halves in the order in which `part` gives its own.

__device__ inline unsigned word_of(const uint4& x, int i) { return i == 0 ? x.x : i == 1 ? x.y : i == 2 ? x.z : x.w; }
__device__ inline unsigned twice(unsigned short half) { return half * 0x10001u; }

__device__ inline unsigned times(unsigned a, unsigned b) {
  unsigned c;
  asm("mul.f16x2 %0, %1, %2;" : "=r"(c) : "r"(a), "r"(b));
  return c;
}
__device__ inline unsigned minus(unsigned a, unsigned b) {
  unsigned c;
  asm("sub.f16x2 %0, %1, %2;" : "=r"(c) : "r"(a), "r"(b));
  return c;
}

struct InOrder {
  static __device__ uint4 arranged(uint4 x) { return x; }
  static __device__ uint4 restored(uint4 x) { return x; }
};

struct plain_weight : InOrder {
  static constexpr int PARTS = 1;
  static constexpr bool IS_SCALED = false;
  static __device__ uint4 part(const uint4& loaded, int, unsigned) { return loaded; }
};

// A byte under 0x64 is the half 1024 plus that byte.
struct int8_weight : InOrder {
  static constexpr int PARTS = 2;
  static constexpr bool IS_SCALED = true;
  static __device__ unsigned pair(unsigned word, unsigned picks, unsigned scale) {
    return times(minus(__byte_perm(word, 0x64, picks), twice(0x6480)), scale);
  }
  static __device__ uint4 part(const uint4& loaded, int i, unsigned scale) {
    const unsigned a = word_of(loaded, 2 * i), b = word_of(loaded, 2 * i + 1);
    return make_uint4(pair(a, 0x4140, scale), pair(a, 0x4342, scale), pair(b, 0x4140, scale), pair(b, 0x4342, scale));
  }
};

// With its exponent and mantissa one bit lower, an E4M3 number is the half that is 256 times smaller.
struct fp8_weight : InOrder {
  static constexpr int PARTS = 2;
  static constexpr bool IS_SCALED = true;
  static __device__ unsigned pair(unsigned word, unsigned picks, unsigned scale) {
    const unsigned high = __byte_perm(word, 0, picks);
    return times(times((high & 0x80008000u) | (high >> 1 & 0x3f803f80u), twice(0x5c00)), scale);
  }
  static __device__ uint4 part(const uint4& loaded, int i, unsigned scale) {
    const unsigned a = word_of(loaded, 2 * i), b = word_of(loaded, 2 * i + 1);
    return make_uint4(pair(a, 0x1404, scale), pair(a, 0x3424, scale), pair(b, 0x1404, scale), pair(b, 0x3424, scale));
  }
};

// One mask takes two levels that lie four places apart, so the pairs are (0, 4), (1, 5), (2, 6) and (3, 7).
struct int4_weight {
  static constexpr int PARTS = 4;
  static constexpr bool IS_SCALED = true;
  static __device__ unsigned pair(unsigned word, unsigned scale) {
    unsigned biased;
    asm("lop3.b32 %0, %1, 0x000f000f, 0x64006400, 0xea;" : "=r"(biased) : "r"(word));
    return times(minus(biased, twice(0x6408)), scale);
  }
  static __device__ uint4 part(const uint4& loaded, int i, unsigned scale) {
    const unsigned a = word_of(loaded, i);
    return make_uint4(pair(a, scale), pair(a >> 4, scale), pair(a >> 8, scale), pair(a >> 12, scale));
  }
  static __device__ uint4 arranged(uint4 x) {
    return make_uint4(__byte_perm(x.x, x.z, 0x5410), __byte_perm(x.x, x.z, 0x7632), __byte_perm(x.y, x.w, 0x5410),
                      __byte_perm(x.y, x.w, 0x7632));
  }
  static __device__ uint4 restored(uint4 x) {
    return make_uint4(__byte_perm(x.x, x.y, 0x5410), __byte_perm(x.z, x.w, 0x5410), __byte_perm(x.x, x.y, 0x7632),
                      __byte_perm(x.z, x.w, 0x7632));
  }
};

using Format = FORMAT;
