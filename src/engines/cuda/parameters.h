#pragma once

// What the host passes to the kernels of kernels.cu. NVRTC reads this too, and
// has no standard headers.

// NOLINTBEGIN(modernize-avoid-c-arrays, google-runtime-int)
namespace optape::cuda {

using Index = long long;

constexpr int kThreads = 256;
constexpr int kMostAxes = 8;
constexpr int kQueriesPerBlock = 16;
// The bytes of a row of a tile: a block makes so many bytes of sums for a
// query.
constexpr int kTileBytes = 512;

enum Type : int { kF64, kF32, kF16, kBF16, kBool };

struct View {
  void* data;  // Null for a tensor that is absent.
  Type type;
  Index strides[kMostAxes];
};

// Each is a function of x, y and z in the type A.
// clang-format off
#define OPTAPE_CUDA_FUNCTIONS(F) \
  F(add, x + y) F(sub, x - y) F(mul, (x) * (y)) F(div, x / y) \
  F(square, (x) * (x)) F(reciprocal, 1 / x) F(pow, pow(x, y)) \
  F(sqrt, sqrt(x)) F(rsqrt, 1 / sqrt(x)) F(neg, -x) F(abs, fabs(x)) \
  F(relu, x < 0 ? 0 : x) F(where, x != 0 ? y : z) \
  F(maximum, x != x || x > y ? x : y) F(minimum, x != x || x < y ? x : y) \
  F(floor, floor(x)) F(ceil, ceil(x)) F(trunc, trunc(x)) F(round, rint(x)) \
  F(exp, exp(x)) F(exp2, exp2(x)) F(expm1, expm1(x)) \
  F(log, log(x)) F(log2, log2(x)) F(log10, log10(x)) F(log1p, log1p(x)) \
  F(sin, sin(x)) F(cos, cos(x)) F(tan, tan(x)) F(tanh, tanh(x)) \
  F(asin, asin(x)) F(acos, acos(x)) F(atan, atan(x)) F(atan2, atan2(x, y)) \
  F(erf, erf(x)) F(sigmoid, 1 / (1 + exp(-x))) F(silu, x / (1 + exp(-x))) \
  F(gelu, x / 2 * erfc(-x * A(0.70710678118654752))) \
  F(gelu_tanh, \
    x / (1 + exp(A(-1.5957691216057307) * (x + A(0.044715) * x * x * x))))
// clang-format on

#define OPTAPE_CUDA_NAME(name, formula) k_##name,
enum Function : int { OPTAPE_CUDA_FUNCTIONS(OPTAPE_CUDA_NAME) };
#undef OPTAPE_CUDA_NAME

// The output is dense.
struct Elementwise {
  Function function;
  int rank;
  Index count;
  Index shape[kMostAxes];
  View inputs[3];
  View output;
};

enum RowOp : int { kSoftmax, kRmsNorm, kLayerNorm };

// A block takes a row.
struct Rowwise {
  RowOp op;
  Index width;
  double eps;
  View x, weight, bias, output;
};

// Tensors are [batch, heads, length, width]. Query i sees the keys from
// i + first to i + last.
struct Attention {
  Index heads, heads_per_key, heads_per_value;
  Index queries, keys, width, value_width;
  Index first, last;
  double scale, soft_cap;
  View q, k, v, mask, output, log_sum_exp;
};

}  // namespace optape::cuda
// NOLINTEND(modernize-avoid-c-arrays, google-runtime-int)
