// out = softmax(scale * q @ k^T + mask) @ v, in one pass over the keys, in f32.
// The tensors are [batch, heads, length, width], and the mask is added. Query
// heads may share key and value heads.

#include <tvm/ffi/optional.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "elements.h"

namespace kernels {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

template <typename T>
struct Head {
  const T* keys;
  const T* values;
  int64_t key_width;
  int64_t value_width;
  float scale;

  // The sums are kept relative to the largest score so far.
  void attend(const T* query, const T* mask, int64_t visible, T* out) const {
    std::vector<float> sums(value_width);
    float largest = kHidden;
    float total = 0;
    for (int64_t key = 0; key < visible; ++key) {
      float score = 0;
      for (int64_t i = 0; i < key_width; ++i)
        score += static_cast<float>(query[i]) *
                 static_cast<float>(keys[key * key_width + i]);
      score =
          score * scale + (mask != nullptr ? static_cast<float>(mask[key]) : 0);
      if (score == kHidden) continue;
      const float decay = std::exp(largest - std::max(largest, score));
      largest = std::max(largest, score);
      const float weight = std::exp(score - largest);
      total = total * decay + weight;
      for (int64_t i = 0; i < value_width; ++i)
        sums[i] = sums[i] * decay +
                  weight * static_cast<float>(values[key * value_width + i]);
    }
    for (int64_t i = 0; i < value_width; ++i)
      out[i] = T(total == 0 ? 0 : sums[i] / total);
  }
};

bool has_shape(const TensorView& tensor, std::initializer_list<int64_t> shape) {
  return std::ranges::equal(tensor.shape(), shape);
}

void attention(TensorView q, TensorView k, TensorView v,
               const tvm::ffi::Optional<tvm::ffi::Tensor>& mask, TensorView out,
               double scale, bool causal) {
  require(q.ndim() == 4 && k.ndim() == 4 && v.ndim() == 4,
          "q, k and v must be [batch, heads, length, width]");
  const int64_t batch = q.size(0);
  const int64_t heads = q.size(1);
  const int64_t queries = q.size(2);
  const int64_t keys = k.size(2);
  require(k.size(1) > 0 && heads % k.size(1) == 0 &&
              has_shape(k, {batch, k.size(1), keys, q.size(3)}) &&
              has_shape(v, {batch, k.size(1), keys, v.size(3)}) &&
              has_shape(out, {batch, heads, queries, v.size(3)}),
          "the shapes of q, k, v and out disagree");
  const tvm::ffi::Tensor owner = mask.value_or(tvm::ffi::Tensor());
  const TensorView bias = mask.has_value() ? TensorView(owner) : q;
  require(!mask.has_value() || has_shape(bias, {batch, heads, queries, keys}),
          "the mask must be [batch, heads, queries, keys]");
  dispatch({q, k, v, bias, out}, [&]<typename T>(T /*zero*/) {
    for (int64_t row = 0; row < batch * heads * queries; ++row) {
      const int64_t first_key = row / queries / (heads / k.size(1)) * keys;
      const Head<T> head{elements<T>(k) + first_key * k.size(3),
                         elements<T>(v) + first_key * v.size(3), k.size(3),
                         v.size(3), static_cast<float>(scale)};
      head.attend(elements<T>(q) + row * q.size(3),
                  mask.has_value() ? elements<T>(bias) + row * keys : nullptr,
                  causal ? std::min(keys, row % queries + 1) : keys,
                  elements<T>(out) + row * v.size(3));
    }
  });
}

}  // namespace
}  // namespace kernels

// NOLINTNEXTLINE(misc-unused-parameters): in the macro
TVM_FFI_DLL_EXPORT_TYPED_FUNC(attention, kernels::attention)
