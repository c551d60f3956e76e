#pragma once

// What the shipped kernels share: the float types, and checks of arguments.

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/error.h>
#include <tvm/ffi/function.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>

namespace kernels {

using tvm::ffi::TensorView;

// Not every compiler has these types. Both round to nearest even.
struct BFloat16 {
  uint16_t bits;

  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits =
        std::isnan(value) ? 0x7FC0 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
};

struct Float16 {
  uint16_t bits;

  explicit Float16(float value) {
    const float size = std::abs(value);
    const auto wide = std::bit_cast<uint32_t>(size);
    if (!(size < 65520)) {
      bits = std::isnan(value) ? 0x7E00 : 0x7C00;
    } else if (size < 0x1p-14F) {
      bits = static_cast<uint16_t>(std::nearbyint(size * 0x1p24F));
    } else {
      bits = (wide + 0xFFF + (wide >> 13 & 1) - (112U << 23)) >> 13;
    }
    if (std::signbit(value)) bits |= 0x8000;
  }
  explicit operator float() const {
    const uint32_t size = bits & 0x7FFF;
    const float magnitude =
        size < 0x400
            ? static_cast<float>(size) * 0x1p-24F
            : std::bit_cast<float>((size << 13) +
                                   ((size < 0x7C00 ? 112U : 224U) << 23));
    return bits == size ? magnitude : -magnitude;
  }
};

template <typename T>
T* elements(const TensorView& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

inline void require(bool holds, const char* rule) {
  if (!holds) TVM_FFI_THROW(ValueError) << rule;
}

// Calls `kernel` with a zero of the type that all the tensors have.
template <typename Kernel>
void dispatch(std::initializer_list<TensorView> tensors, const Kernel& kernel) {
  const DLDataType type = tensors.begin()->dtype();
  for (const TensorView& tensor : tensors) {
    require(tensor.dtype() == type, "the tensors must have one type");
    require(tensor.IsContiguous() && tensor.device().device_type == kDLCPU,
            "the tensors must be contiguous, on the CPU");
  }
  if (type == DLDataType{kDLFloat, 32, 1}) return kernel(0.0F);
  if (type == DLDataType{kDLFloat, 16, 1}) return kernel(Float16(0));
  require(type == DLDataType{kDLBfloat, 16, 1},
          "the type must be f32, f16 or bf16");
  kernel(BFloat16(0));
}

}  // namespace kernels
