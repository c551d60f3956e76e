// The cuda engine's own kernels. They are plain, so that they can be trusted
// where they can rarely be run: types are told at run time, and threads meet
// only at barriers. A is the type of the arithmetic.

#include "parameters.h"

namespace optape::cuda {

template <typename To, typename From>
__device__ To same_bits(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

#ifdef __CUDA_ARCH__
__device__ float from_f16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

__device__ unsigned short to_f16(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

__device__ unsigned short to_bf16(float x) {
  const unsigned bits = same_bits<unsigned>(x);
  return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

template <typename A>
__device__ A load(const View& view, Index at) {
  const auto* halves = static_cast<const unsigned short*>(view.data);
  switch (view.type) {
    case kF64:
      return A(static_cast<const double*>(view.data)[at]);
    case kF32:
      return static_cast<const float*>(view.data)[at];
    case kF16:
      return from_f16(halves[at]);
    case kBF16:
      return same_bits<float>(unsigned{halves[at]} << 16);
    default:
      return static_cast<const unsigned char*>(view.data)[at];
  }
}

template <typename A>
__device__ void store(const View& view, Index at, A value) {
  if (view.type == kF64)
    static_cast<double*>(view.data)[at] = value;
  else if (view.type == kF32)
    static_cast<float*>(view.data)[at] = float(value);
  else
    static_cast<unsigned short*>(view.data)[at] =
        view.type == kF16 ? to_f16(float(value)) : to_bf16(float(value));
}

template <typename A>
__device__ A minus_infinity() {
  return same_bits<float>(0xFF800000U);
}

template <typename A>
__device__ A apply(Function function, A x, A y, A z) {
#define OPTAPE_CUDA_CASE(name, formula) \
  case k_##name:                        \
    return formula;
  switch (function) { OPTAPE_CUDA_FUNCTIONS(OPTAPE_CUDA_CASE) }
  return 0;
}

template <typename A>
__device__ void elementwise(const Elementwise& p) {
  const Index position = Index{blockIdx.x} * kThreads + threadIdx.x;
  if (position >= p.count) return;
  Index at[3] = {0, 0, 0};
  Index rest = position;
  for (int axis = p.rank - 1; axis >= 0; rest /= p.shape[axis--]) {
    for (int i = 0; i < 3; ++i)
      at[i] += rest % p.shape[axis] * p.inputs[i].strides[axis];
  }
  A x[3];
  for (int i = 0; i < 3; ++i)
    x[i] = p.inputs[i].data ? load<A>(p.inputs[i], at[i]) : 0;
  store(p.output, position, apply(p.function, x[0], x[1], x[2]));
}

// Every thread of the block gets the sum, or the largest.
template <typename A>
__device__ A over_block(A own, bool takes_largest) {
  __shared__ A parts[kThreads];
  __syncthreads();
  parts[threadIdx.x] = own;
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x >= half) continue;
    const A other = parts[threadIdx.x + half];
    parts[threadIdx.x] = own =
        takes_largest ? (other > own ? other : own) : own + other;
  }
  __syncthreads();
  return parts[0];
}

template <typename A>
__device__ void rowwise(const Rowwise& p) {
  const Index row = blockIdx.x;
  const auto x = [&](Index i) {
    return load<A>(p.x, row * p.x.strides[0] + i * p.x.strides[1]);
  };
  // What is subtracted first: the largest, the mean, or nothing.
  A center = p.op == kSoftmax ? minus_infinity<A>() : 0;
  for (Index i = threadIdx.x; i < p.width && p.op != kRmsNorm; i += kThreads)
    center = p.op == kLayerNorm ? center + x(i) : x(i) > center ? x(i) : center;
  center = over_block(center, p.op == kSoftmax) /
           A(p.op == kLayerNorm ? p.width : 1);
  A sum = 0;
  for (Index i = threadIdx.x; i < p.width; i += kThreads)
    sum += p.op == kSoftmax ? exp(x(i) - center)
                            : (x(i) - center) * (x(i) - center);
  sum = over_block(sum, false);
  const A scale =
      1 / (p.op == kSoftmax ? sum : sqrt(sum / A(p.width) + A(p.eps)));
  for (Index i = threadIdx.x; i < p.width; i += kThreads) {
    A y = (p.op == kSoftmax ? exp(x(i) - center) : x(i) - center) * scale;
    if (p.weight.data) y *= load<A>(p.weight, i * p.weight.strides[0]);
    if (p.bias.data) y += load<A>(p.bias, i * p.bias.strides[0]);
    store(p.output, row * p.width + i, y);
  }
}

// A block takes 16 queries of one head, and a tile's width of their outputs. It
// goes through the keys 32 at a time, with a running softmax. 16 threads share
// a query.
template <typename A>
struct AttentionBlock {
  static constexpr int kKeys = 32;
  static constexpr int kLanes = kThreads / kQueriesPerBlock;
  static constexpr int kWidth = kTileBytes / sizeof(A);
  using Tile = A[kWidth + 1];  // One more, so that rows start in other banks.

  const Attention& p;
  Index batch, head, first_query, first_column;

  __device__ Index row_at(const View& view, Index own_head, Index row) const {
    return batch * view.strides[0] + own_head * view.strides[1] +
           row * view.strides[2];
  }

  // Beyond the tensor there are zeros.
  __device__ void stage(Tile* tile, int count, const View& view, Index own_head,
                        Index row, Index rows, Index column,
                        Index columns) const {
    __syncthreads();
    for (int i = threadIdx.x; i < count * kWidth; i += kThreads) {
      const Index y = row + i / kWidth;
      const Index x = column + i % kWidth;
      tile[i / kWidth][i % kWidth] =
          y < rows && x < columns
              ? load<A>(view, row_at(view, own_head, y) + x * view.strides[3])
              : 0;
    }
    __syncthreads();
  }

  __device__ A score_of(A product, Index query, Index key) const {
    const A hidden = minus_infinity<A>();
    if (query >= p.queries || key >= p.keys || key < query + p.first ||
        key > query + p.last)
      return hidden;
    A score = product * A(p.scale);
    if (p.soft_cap != 0) score = A(p.soft_cap) * tanh(score / A(p.soft_cap));
    if (!p.mask.data) return score;
    const A mask =
        load<A>(p.mask, row_at(p.mask, head, query) + key * p.mask.strides[3]);
    if (p.mask.type == kBool) return mask != 0 ? score : hidden;
    return mask == hidden ? hidden : score + mask;
  }

  __device__ void run() const {
    __shared__ Tile queries[kQueriesPerBlock];
    __shared__ Tile tile[kKeys];
    __shared__ A scores[kQueriesPerBlock][kKeys];
    const int own = threadIdx.x / kLanes;
    const int lane = threadIdx.x % kLanes;
    const Index query = first_query + own;
    A sums[kWidth / kLanes] = {};
    A largest = minus_infinity<A>();
    A total = 0;
    for (Index key = first_query + p.first > 0 ? first_query + p.first : 0;
         key < p.keys && key < first_query + kQueriesPerBlock + p.last;
         key += kKeys) {
      A products[kKeys / kLanes] = {};
      for (Index column = 0; column < p.width; column += kWidth) {
        stage(queries, kQueriesPerBlock, p.q, head, first_query, p.queries,
              column, p.width);
        stage(tile, kKeys, p.k, head / p.heads_per_key, key, p.keys, column,
              p.width);
        for (int i = 0; i < kWidth; ++i) {
          for (int j = 0; j < kKeys / kLanes; ++j)
            products[j] += queries[own][i] * tile[lane + j * kLanes][i];
        }
      }
      for (int j = 0; j < kKeys / kLanes; ++j)
        scores[own][lane + j * kLanes] =
            score_of(products[j], query, key + lane + j * kLanes);
      stage(tile, kKeys, p.v, head / p.heads_per_value, key, p.keys,
            first_column, p.value_width);
      const A before = largest;
      for (int j = 0; j < kKeys; ++j)
        largest = scores[own][j] > largest ? scores[own][j] : largest;
      const A shift = largest == minus_infinity<A>() ? 0 : largest;
      const A fading = exp(before - shift);
      total *= fading;
      for (A& sum : sums) sum *= fading;
      for (int j = 0; j < kKeys; ++j) {
        if (scores[own][j] == minus_infinity<A>()) continue;
        const A weight = exp(scores[own][j] - shift);
        total += weight;
        for (int i = 0; i < kWidth / kLanes; ++i)
          sums[i] += weight * tile[j][lane + i * kLanes];
      }
    }
    if (query >= p.queries) return;
    const Index row = (batch * p.heads + head) * p.queries + query;
    for (int i = 0; i < kWidth / kLanes; ++i) {
      const Index column = first_column + lane + i * kLanes;
      if (column < p.value_width)
        store(p.output, row * p.value_width + column,
              total == 0 ? 0 : sums[i] / total);
    }
    if (lane == 0 && first_column == 0)
      store(p.log_sum_exp, row, largest + log(total));
  }
};

template <typename A>
__device__ void attention(const Attention& p) {
  constexpr int kWidth = AttentionBlock<A>::kWidth;
  const Index across = (p.value_width + kWidth - 1) / kWidth;
  const Index down = (p.queries + kQueriesPerBlock - 1) / kQueriesPerBlock;
  const Index block = blockIdx.x;
  const Index head = block / across / down;
  AttentionBlock<A>{p, head / p.heads, head % p.heads,
                    block / across % down * kQueriesPerBlock,
                    block % across * kWidth}
      .run();
}

#define OPTAPE_CUDA_KERNEL(name, Parameters)             \
  extern "C" __global__ void __launch_bounds__(kThreads) \
      name##_f32(const Parameters p) {                   \
    name<float>(p);                                      \
  }                                                      \
  extern "C" __global__ void __launch_bounds__(kThreads) \
      name##_f64(const Parameters p) {                   \
    name<double>(p);                                     \
  }

OPTAPE_CUDA_KERNEL(elementwise, Elementwise)
OPTAPE_CUDA_KERNEL(rowwise, Rowwise)
OPTAPE_CUDA_KERNEL(attention, Attention)

}  // namespace optape::cuda
