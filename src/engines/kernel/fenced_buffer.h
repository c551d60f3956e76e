#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/tensor.h"
#include "core/text.h"
#include "engines/kernel/device.h"

namespace optape {

// The memory of one tensor of a kernel.
//
//   | no access | fence | elements | fence | no access |
//
// The fences hold a known byte. On an accelerator, they and the elements have a
// twin in device memory.
class FencedBuffer {
 public:
  // Every byte of the elements starts as `poison`.
  FencedBuffer(const KernelDevice& device, std::string name, DType dtype,
               Shape shape, Shape strides, std::byte poison, std::byte fence);
  FencedBuffer(const FencedBuffer&) = delete;
  FencedBuffer& operator=(const FencedBuffer&) = delete;
  ~FencedBuffer();

  const std::string& name() const { return name_; }
  Tensor bytes() const;
  Tensor elements() const;

  // Makes the elements visible to the kernel, and describes them to it.
  abi::ManagedTensor& as_dlpack();
  // Makes elements that have changed since `as_dlpack` visible to the kernel.
  void refresh() const;
  // Brings back what the kernel wrote, and says what it did to the fences.
  Words reclaim();

  // Where an address lies, as "12 bytes past the end of `out`". Writes nothing
  // unless it is near a living buffer. Safe in a signal handler.
  static void describe_address(const void* address, char* text, size_t size);

 private:
  const KernelDevice& device_;
  std::string name_;
  DType dtype_;
  Shape shape_;
  Shape strides_;
  std::byte fence_;
  size_t size_;
  size_t fence_size_;
  size_t open_size_;  // The elements and both fences.
  std::byte* mapping_;
  std::byte* open_;
  std::shared_ptr<std::byte> twin_;
  abi::ManagedTensor managed_{};
};

// How many elements lie between the first and the last of a view, inclusive.
int64_t span_of(const Shape& shape, const Shape& strides);

}  // namespace optape
