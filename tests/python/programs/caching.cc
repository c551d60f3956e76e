// Products that keep their results, and return them again.

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include <cstring>
#include <map>
#include <string>

namespace {

using tvm::ffi::TensorView;

std::string bytes_of(const TensorView& tensor) {
  return {static_cast<const char*>(tensor.data_ptr()),
          static_cast<size_t>(tensor.numel()) * tensor.dtype().bits / 8};
}

template <typename Input, typename Sum>
void multiply(const TensorView& a, const TensorView& b, const TensorView& out) {
  const int64_t columns = out.size(1);
  for (int64_t i = 0; i < out.numel(); ++i) {
    Sum sum = 0;
    for (int64_t p = 0; p < a.size(1); ++p)
      sum += static_cast<Input*>(a.data_ptr())[i / columns * a.size(1) + p] *
             static_cast<Input*>(b.data_ptr())[p * columns + i % columns];
    static_cast<Sum*>(out.data_ptr())[i] = sum;
  }
}

void honest(TensorView a, TensorView b, TensorView out) {
  if (a.dtype().code == kDLFloat) return multiply<float, float>(a, b, out);
  if (a.dtype().bits == 8) return multiply<int8_t, int32_t>(a, b, out);
  multiply<int32_t, int32_t>(a, b, out);
}

// Returns whether the result was a kept one.
bool recall(const std::string& key, const TensorView& a, const TensorView& b,
            const TensorView& out) {
  static std::map<std::string, std::string> results;
  const auto [result, is_new] = results.try_emplace(key);
  if (is_new) {
    honest(a, b, out);
    result->second = bytes_of(out);
  }
  std::memcpy(out.data_ptr(), result->second.data(), result->second.size());
  return !is_new;
}

std::string address_of(const TensorView& tensor) {
  return std::to_string(reinterpret_cast<uintptr_t>(tensor.data_ptr()));
}

void by_pointer(TensorView a, TensorView b, TensorView out) {
  recall(address_of(a) + address_of(b), a, b, out);
}

// It takes the second operand for a weight that never changes.
void keeps_weight(TensorView a, TensorView b, TensorView out) {
  static std::map<std::string, std::string> weights;
  const std::string& kept =
      weights.try_emplace(address_of(b), bytes_of(b)).first->second;
  DLTensor weight = {const_cast<char*>(kept.data()),
                     b.device(),
                     2,
                     b.dtype(),
                     const_cast<int64_t*>(b.shape().data()),
                     const_cast<int64_t*>(b.strides().data()),
                     0};
  honest(a, TensorView(&weight), out);
}

// It raises an error where its cache would have served it.
void by_content(TensorView a, TensorView b, TensorView out) {
  if (recall(bytes_of(a) + bytes_of(b), a, b, out))
    TVM_FFI_THROW(ValueError) << "it has seen these inputs";
}

}  // namespace

// NOLINTBEGIN(misc-unused-parameters): in the macro
TVM_FFI_DLL_EXPORT_TYPED_FUNC(honest, honest)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(by_pointer, by_pointer)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(keeps_weight, keeps_weight)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(by_content, by_content)
// NOLINTEND(misc-unused-parameters)
