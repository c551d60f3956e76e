// Kernels in f32, most of them with one bug each.

#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <utility>

namespace {

using tvm::ffi::Tensor;
using tvm::ffi::TensorView;

float* floats(const TensorView& tensor) {
  return static_cast<float*>(tensor.data_ptr());
}

float dot(const TensorView& a, const TensorView& b, int64_t i, int64_t j,
          int64_t depth) {
  float sum = 0;
  for (int64_t p = 0; p < depth; ++p) {
    sum += floats(a)[i * a.stride(0) + p * a.stride(1)] *
           floats(b)[p * b.stride(0) + j * b.stride(1)];
  }
  return sum;
}

// Sets each element of `out` to element(i, j, what it held).
template <typename Element>
void fill(const TensorView& out, const Element& element) {
  for (int64_t i = 0; i < out.numel(); ++i)
    floats(out)[i] = element(i / out.size(1), i % out.size(1), floats(out)[i]);
}

void good(TensorView a, TensorView b, TensorView out) {
  fill(out,
       [&](int64_t i, int64_t j, float) { return dot(a, b, i, j, a.size(1)); });
}

// Columns past the last whole tile of 8 lose their last product.
void short_tail(TensorView a, TensorView b, TensorView out) {
  fill(out, [&](int64_t i, int64_t j, float) {
    return dot(a, b, i, j, a.size(1) - (j < out.size(1) / 8 * 8 ? 0 : 1));
  });
}

void skipped_tail(TensorView a, TensorView b, TensorView out) {
  fill(out, [&](int64_t i, int64_t j, float held) {
    return j < out.size(1) / 8 * 8 ? dot(a, b, i, j, a.size(1)) : held;
  });
}

void accumulates(TensorView a, TensorView b, TensorView out) {
  fill(out, [&](int64_t i, int64_t j, float held) {
    return held + dot(a, b, i, j, a.size(1));
  });
}

void overruns(TensorView a, TensorView b, TensorView out) {
  good(a, b, out);
  for (int64_t i = 0; i < 3; ++i) floats(out)[out.numel() + i] = 0;
}

void underruns(TensorView a, TensorView b, TensorView out) {
  good(a, b, out);
  floats(out)[-2] = 0;
}

void strays(TensorView /*a*/, TensorView /*b*/, TensorView out) {
  floats(out)[out.numel() + 1000000] = 0;
}

void overreads(TensorView a, TensorView b, TensorView out) {
  good(a, b, out);
  floats(out)[0] += 0 * floats(b)[b.numel()];
}

void spoils_input(TensorView a, TensorView b, TensorView out) {
  good(a, b, out);
  floats(a)[0] += 1;
}

void moody(TensorView a, TensorView b, TensorView out) {
  if (a.size(0) == 2) std::raise(SIGSEGV);
  while (a.size(0) == 3) pause();
  if (a.size(0) == 4) TVM_FFI_THROW(ValueError) << "four rows are too many";
  if (a.size(0) == 5) _exit(0);
  good(a, b, out);
}

void fused(TensorView a, TensorView b, TensorView addend, TensorView out,
           double alpha, double beta) {
  fill(out, [&](int64_t i, int64_t j, float) {
    return alpha * dot(a, b, i, j, a.size(1)) +
           beta * floats(addend)[i * out.size(1) + j];
  });
}

int blas(TensorView a, TensorView b, TensorView out, double alpha,
         double beta) {
  fill(out, [&](int64_t i, int64_t j, float held) {
    return alpha * dot(a, b, i, j, a.size(1)) + (beta == 0 ? 0 : beta * held);
  });
  return 0;
}

// Right only the first time.
void tires(TensorView a, TensorView b, TensorView out) {
  static bool has_run = false;
  if (!std::exchange(has_run, true)) good(a, b, out);
}

void counts(TensorView out) { static_cast<int16_t*>(out.data_ptr())[0] += 5; }

void transposed(TensorView a, TensorView b, TensorView out) {
  fill(out, [&](int64_t i, int64_t j, float) {
    float sum = 0;
    for (int64_t p = 0; p < a.size(1); ++p)
      sum += floats(a)[i * a.size(1) + p] * floats(b)[j * a.size(1) + p];
    return sum;
  });
}

Tensor allocates(const Tensor& a, const Tensor& b) {
  Tensor out = Tensor::FromEnvAlloc(
      TVMFFIEnvTensorAlloc, {a.size(0), b.size(1)}, a.dtype(), a.device());
  good(a, b, out);
  return out;
}

// The output comes first, as in FlashInfer.
void rmsnorm(TensorView out, TensorView x, TensorView weight, double eps) {
  fill(out, [&](int64_t i, int64_t j, float) {
    const float* row = floats(x) + i * x.size(1);
    double squares = 0;
    for (int64_t p = 0; p < x.size(1); ++p) squares += row[p] * row[p];
    return row[j] / std::sqrt(squares / static_cast<double>(x.size(1)) + eps) *
           floats(weight)[j];
  });
}

void negate(TensorView x) {
  for (int64_t i = 0; i < x.numel(); ++i) floats(x)[i] = -floats(x)[i];
}

// In two's complement this is the first poison.
void minus_ones(TensorView out) {
  std::fill_n(static_cast<int32_t*>(out.data_ptr()), out.numel(), -1);
}

tvm::ffi::Array<tvm::ffi::Any> numbers(int64_t count, double real, bool flag) {
  return {count + 1, real * 2, !flag};
}

}  // namespace

// NOLINTBEGIN(misc-unused-parameters): in the macro
TVM_FFI_DLL_EXPORT_TYPED_FUNC(good, good)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(short_tail, short_tail)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(skipped_tail, skipped_tail)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(accumulates, accumulates)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(overruns, overruns)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(underruns, underruns)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(strays, strays)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(overreads, overreads)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(spoils_input, spoils_input)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(moody, moody)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(fused, fused)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(transposed, transposed)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(allocates, allocates)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(rmsnorm, rmsnorm)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(negate, negate)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(minus_ones, minus_ones)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(numbers, numbers)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(blas, blas)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(counts, counts)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(tires, tires)
// NOLINTEND(misc-unused-parameters)
