// A bf16 product with one thread for each element, and the bugs of planted.py.
// It needs no header, so NVRTC compiles it as it is, and so does a C++
// compiler.

#ifdef __CUDACC__
#define KERNEL extern "C" __global__
#define HELPER static __device__
#else
#define KERNEL static
#define HELPER static
static struct { int x; } blockIdx, threadIdx;
#endif

// In the order of VARIANTS in planted.py.
enum Variant { kRight, kScaled, kDropped, kNarrowSum, kNarrowWeights, kSplit };

union Bits {
  float number;
  unsigned word;
};

// Rounds to nearest even, keeping so many fraction bits.
HELPER float rounded(float x, int fraction_bits) {
  Bits bits = {x};
  const int dropped = 23 - fraction_bits;
  bits.word += (1U << (dropped - 1)) - 1 + ((bits.word >> dropped) & 1);
  bits.word &= ~0U << dropped;
  return bits.number;
}

HELPER float widened(unsigned short x) {
  Bits bits;
  bits.word = static_cast<unsigned>(x) << 16;
  return bits.number;
}

// There is a block for each row of `c`, and a thread for each column.
KERNEL void gemm(const unsigned short* a, const unsigned short* b,
                 unsigned short* c, int k, int n, int variant) {
  const int row = blockIdx.x;
  const int column = threadIdx.x;
  const int end = variant == kDropped ? k - 64 : k;
  const int part_length = variant == kSplit       ? k / 32
                          : variant == kNarrowSum ? 16
                                                  : end;
  float total = 0;
  for (int start = 0; start < end; start += part_length) {
    float part = 0;
    for (int i = start; i < start + part_length; ++i) {
      const float weight = widened(b[i * n + column]);
      part += widened(a[row * k + i]) *
              (variant == kNarrowWeights ? rounded(weight, 3) : weight);
    }
    if (variant == kScaled) part *= 1.03F;
    total = rounded(total + (variant == kSplit ? rounded(part, 7) : part), 7);
  }
  const Bits bits = {total};
  c[row * n + column] = bits.word >> 16;
}

#ifndef __CUDACC__
extern "C" void gemm_on_host(const unsigned short* a, const unsigned short* b,
                             unsigned short* c, int k, int n, int variant,
                             int m) {
  for (blockIdx.x = 0; blockIdx.x < m; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < n; ++threadIdx.x)
      gemm(a, b, c, k, n, variant);
  }
}
#endif
