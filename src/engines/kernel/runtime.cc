#include "engines/kernel/runtime.h"

#include <algorithm>
#include <array>
#include <map>
#include "core/packed.h"

namespace optape {
namespace {

// The values of DLPack's DLDataTypeCode.
uint8_t dlpack_code(DType dtype) {
  static const std::map<DType, uint8_t> special = {
      {DType::kBF16, 4},        {DType::kBool, 6},     {DType::kF8E4M3FN, 10},
      {DType::kF8E4M3FNUZ, 11}, {DType::kF8E5M2, 12},  {DType::kF8E5M2FNUZ, 13},
      {DType::kF8E8M0FNU, 14},  {DType::kF4E2M1FN, 17}};
  if (special.contains(dtype)) return special.at(dtype);
  if (is_integral(dtype)) return is_unsigned(dtype) ? 1 : 0;
  return is_complex(dtype) ? 5 : 2;
}

std::string text_of(const abi::ByteArray& bytes) {
  return {bytes.data, bytes.size};
}

}  // namespace

FfiValue FfiValue::integer(int64_t number, abi::Tag tag) {
  FfiValue value;
  value.any.tag = tag;
  value.any.integer = number;
  return value;
}

FfiValue FfiValue::text(const std::string& text) {
  FfiValue value = integer(0, abi::kCString);
  value.any.text = text.c_str();
  return value;
}

std::string FfiValue::as_text() const {
  if (any.tag == abi::kSmallString)
    return {reinterpret_cast<const char*>(&any.integer), any.small_length};
  return any.tag == abi::kString
             ? text_of(abi::content_of<abi::ByteArray>(any.pointer))
             : "";
}

FfiValue FfiRuntime::own(abi::Any any) const {
  if (any.tag < abi::kFirstObject) return {any};
  return {any, {any.pointer, [this](void* object) {
                  library_.call("TVMFFIObjectDecRef", object);
                }}};
}

FfiValue FfiRuntime::own(abi::Tag tag, void* object) const {
  abi::Any any;
  any.tag = tag;
  any.pointer = object;
  return own(any);
}

void FfiRuntime::check(int status) const {
  if (status == 0) return;
  void* error = nullptr;
  library_.call("TVMFFIErrorMoveFromRaised", &error);
  if (error == nullptr)
    throw InvalidCall("the kernel returned the status {}", status);
  const FfiValue owned = own(abi::kFirstObject, error);
  const auto& content = abi::content_of<abi::ErrorContent>(owned.any.pointer);
  throw InvalidCall("{}: {}", text_of(content.kind), text_of(content.message));
}

FfiValue FfiRuntime::call(const FfiValue& function,
                          const FfiValues& arguments) const {
  std::vector<abi::Any> borrowed(arguments.size());
  std::ranges::transform(arguments, borrowed.begin(), &FfiValue::any);
  abi::Any result;
  check(library_.call("TVMFFIFunctionCall", function.any.pointer,
                      borrowed.data(), static_cast<int32_t>(borrowed.size()),
                      &result));
  return own(result);
}

FfiValue FfiRuntime::call(const std::string& global,
                          const FfiValues& arguments) const {
  const abi::ByteArray name{global.data(), global.size()};
  void* function = nullptr;
  check(library_.call("TVMFFIFunctionGetGlobal", &name, &function));
  if (function == nullptr)
    throw Unavailable("this apache-tvm-ffi lacks {}; upgrade it", global);
  return call(own(abi::kFirstObject, function), arguments);
}

FfiValue FfiRuntime::wrap(abi::ManagedTensor& tensor) const {
  void* object = nullptr;
  check(
      library_.call("TVMFFITensorFromDLPackVersioned", &tensor, 0, 0, &object));
  return own(abi::kTensor, object);
}

void FfiRuntime::set_stream(abi::Device device, void* stream) const {
  check(library_.call("TVMFFIEnvSetStream", device.type, device.id, stream,
                      nullptr));
}

void FfiRuntime::set_allocator(abi::Allocator allocator) const {
  abi::Allocator former = nullptr;
  check(library_.call("TVMFFIEnvSetDLPackManagedTensorAllocator", allocator, 1,
                      &former));
}

abi::DataType to_dlpack(DType dtype) {
  if (dtype == DType::kOpaque)
    throw Unsupported("a kernel cannot be given an opaque type");
  // Pairs are two lanes of 4 bits. DLPack has no other of the quantised types.
  if (is_packed(dtype) && size_of(dtype) == 1)
    return {dlpack_code(info(dtype).packing.code), 4, 2};
  if (is_packed(dtype))
    throw Unsupported("a kernel takes {} blocks as bytes, with a format",
                      name_of(dtype));
  dtype = plain_type(dtype);
  return {dlpack_code(dtype), static_cast<uint8_t>(info(dtype).bits), 1};
}

DType from_dlpack(abi::DataType type) {
  for (int64_t code = 0; const auto dtype = dtype_with_code(code); ++code) {
    if (*dtype == DType::kOpaque || (is_packed(*dtype) && size_of(*dtype) > 1))
      continue;
    const abi::DataType own = to_dlpack(*dtype);
    if (own.code == type.code && own.bits == type.bits &&
        own.lanes == type.lanes)
      return *dtype;
  }
  throw Unsupported(
      "the kernel uses the DLPack type {} of {} bits and {} lanes", type.code,
      type.bits, type.lanes);
}

}  // namespace optape
