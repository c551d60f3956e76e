// out = x / sqrt(mean(x^2) + eps) * weight, along the last axis, in f32.

#include "elements.h"

namespace kernels {
namespace {

template <typename T>
void normalize(const T* x, const T* weight, T* out, int64_t width, float eps) {
  float squares = 0;
  for (int64_t i = 0; i < width; ++i)
    squares += static_cast<float>(x[i]) * static_cast<float>(x[i]);
  const float scale = 1 / std::sqrt(squares / static_cast<float>(width) + eps);
  for (int64_t i = 0; i < width; ++i)
    out[i] =
        T(static_cast<float>(x[i]) * scale * static_cast<float>(weight[i]));
}

void rms_norm(TensorView x, TensorView weight, TensorView out, double eps) {
  require(x.ndim() > 0 && weight.numel() == x.size(x.ndim() - 1),
          "weight must be as long as a row of x");
  require(out.numel() == x.numel(), "out must be as large as x");
  const int64_t width = weight.numel();
  dispatch({x, weight, out}, [&]<typename T>(T /*zero*/) {
    for (int64_t start = 0; start < x.numel(); start += width) {
      normalize(elements<T>(x) + start, elements<T>(weight),
                elements<T>(out) + start, width, static_cast<float>(eps));
    }
  });
}

}  // namespace
}  // namespace kernels

// NOLINTNEXTLINE(misc-unused-parameters): in the macro
TVM_FFI_DLL_EXPORT_TYPED_FUNC(rms_norm, kernels::rms_norm)
