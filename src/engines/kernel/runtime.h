#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/shared_library.h"
#include "engines/kernel/abi.h"

namespace optape {

// A value of the runtime, which is released with its last copy.
struct FfiValue {
  abi::Any any;
  std::shared_ptr<void> reference = nullptr;

  // These borrow.
  static FfiValue integer(int64_t number, abi::Tag tag = abi::kInteger);
  static FfiValue text(const std::string& text);

  // Empty unless it is a string.
  std::string as_text() const;
};

using FfiValues = std::vector<FfiValue>;

// libtvm_ffi.so. What a callee raises is thrown as InvalidCall.
class FfiRuntime {
 public:
  explicit FfiRuntime(const std::string& path) : library_(path) {}

  FfiValue call(const FfiValue& function, const FfiValues& arguments) const;
  FfiValue call(const std::string& global, const FfiValues& arguments) const;
  FfiValue wrap(abi::ManagedTensor& tensor) const;
  void set_stream(abi::Device device, void* stream) const;
  void set_allocator(abi::Allocator allocator) const;

 private:
  FfiValue own(abi::Any any) const;
  FfiValue own(abi::Tag tag, void* object) const;
  void check(int status) const;

  SharedLibrary library_;
};

// Both throw Unsupported for a type that the other side lacks.
abi::DataType to_dlpack(DType dtype);
DType from_dlpack(abi::DataType type);

}  // namespace optape
