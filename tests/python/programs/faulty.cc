// Kernels with one bug each, which -DFIXED removes.

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <thread>
#include <vector>

namespace {

using tvm::ffi::TensorView;

#ifdef FIXED
constexpr bool kHasBugs = false;
#else
constexpr bool kHasBugs = true;
#endif

float* elements(TensorView tensor) {
  return static_cast<float*>(tensor.data_ptr());
}

void multiply(TensorView a, TensorView b, TensorView out, int64_t columns,
              int64_t terms, bool minds_strides = true) {
  const int64_t down = minds_strides ? b.stride(0) : b.size(1);
  const int64_t across = minds_strides ? b.stride(1) : 1;
  const float* right = elements(b);
  for (int64_t i = 0; i < out.size(0); ++i) {
    float* row = elements(out) + i * out.size(1);
    std::fill_n(row, columns, 0.0F);
    for (int64_t k = 0; k < terms; ++k) {
      const float left = elements(a)[i * a.stride(0) + k * a.stride(1)];
      for (int64_t j = 0; j < columns; ++j)
        row[j] += left * right[k * down + j * across];
    }
  }
}

int64_t whole_tiles(int64_t size, int64_t tile) {
  return kHasBugs && size > tile ? size / tile * tile : size;
}

void tail_tile(TensorView a, TensorView b, TensorView out) {
  multiply(a, b, out, whole_tiles(out.size(1), 48), a.size(1));
}

void remainder_of_k(TensorView a, TensorView b, TensorView out) {
  multiply(a, b, out, out.size(1), whole_tiles(a.size(1), 64));
}

void stride(TensorView a, TensorView b, TensorView out) {
  multiply(a, b, out, out.size(1), a.size(1), !kHasBugs);
}

void crash(TensorView a, TensorView b, TensorView out) {
  if (kHasBugs && a.size(0) > 100 && a.size(1) > 20) std::raise(SIGSEGV);
  multiply(a, b, out, out.size(1), a.size(1));
}

void hang(TensorView a, TensorView b, TensorView out) {
  if (kHasBugs && a.size(1) > 9)
    std::this_thread::sleep_for(std::chrono::hours(1));
  multiply(a, b, out, out.size(1), a.size(1));
}

void race(TensorView a, TensorView b, TensorView out) {
  static int runs = 0;
  multiply(a, b, out, out.size(1), a.size(1));
  if (++runs == 3) elements(out)[0] += 1;
}

void mask(TensorView q, TensorView k, TensorView v, TensorView out,
          double scale, bool causal) {
  const int64_t keys = k.size(2);
  const int64_t width = q.size(3);
  const int64_t values = v.size(3);
  for (int64_t row = 0; row < q.numel() / width; ++row) {
    const int64_t first_key = row / q.size(2) * keys;
    const int64_t last = causal ? row % q.size(2) + (kHasBugs ? 1 : 0) : keys;
    std::vector<double> sums(values);
    double total = 0;
    for (int64_t key = first_key; key <= first_key + std::min(last, keys - 1);
         ++key) {
      double score = 0;
      for (int64_t i = 0; i < width; ++i)
        score += elements(q)[row * width + i] * elements(k)[key * width + i];
      const double weight = std::exp(score * scale);
      total += weight;
      for (int64_t i = 0; i < values; ++i)
        sums[i] += weight * elements(v)[key * values + i];
    }
    for (int64_t i = 0; i < values; ++i)
      elements(out)[row * values + i] = static_cast<float>(sums[i] / total);
  }
}

}  // namespace

// NOLINTBEGIN(misc-unused-parameters): in the macro
TVM_FFI_DLL_EXPORT_TYPED_FUNC(tail_tile, tail_tile)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(remainder, remainder_of_k)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(stride, stride)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(crash, crash)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(hang, hang)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(race, race)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(mask, mask)
// NOLINTEND(misc-unused-parameters)
