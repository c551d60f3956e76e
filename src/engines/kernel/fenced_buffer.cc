#include "engines/kernel/fenced_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <span>

#include "engines/kernel/runtime.h"

namespace optape {
namespace {

// A multiple of every page size.
constexpr size_t kPage = 64 << 10;
constexpr size_t kLargestFence = 1 << 20;
// Address space is free, and a wrong stride goes far.
constexpr size_t kForbidden = 64 << 20;

size_t whole_pages(size_t size) { return (size + kPage - 1) / kPage * kPage; }

std::mutex living_mutex;
std::vector<const FencedBuffer*> living;

}  // namespace

int64_t span_of(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) return 0;
  int64_t span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] < 0 && shape[axis] > 1)
      throw Unsupported("the kernel uses a negative stride");
    span += (shape[axis] - 1) * strides[axis];
  }
  return span;
}

FencedBuffer::FencedBuffer(const KernelDevice& device, std::string name,
                           DType dtype, Shape shape, Shape strides,
                           std::byte poison, std::byte fence)
    : device_(device),
      name_(std::move(name)),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      fence_(fence),
      size_(span_of(shape_, strides_) * size_of(dtype)),
      fence_size_(std::clamp(whole_pages(size_), kPage, kLargestFence)),
      open_size_(whole_pages(size_) + 2 * fence_size_) {
  void* mapping = mmap(nullptr, open_size_ + 2 * kForbidden, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mapping_ = static_cast<std::byte*>(mapping);
  open_ = mapping_ + kForbidden;
  if (mapping == MAP_FAILED ||
      mprotect(open_, open_size_, PROT_READ | PROT_WRITE) != 0) {
    const std::string cause = system_message(errno);
    if (mapping != MAP_FAILED) munmap(mapping_, open_size_ + 2 * kForbidden);
    throw Error("cannot allocate {} for {}: {}", format_byte_size(size_), name_,
                cause);
  }
  std::fill_n(open_, fence_size_, fence);
  std::fill_n(open_ + fence_size_, size_, poison);
  std::fill(open_ + fence_size_ + size_, open_ + open_size_, fence);
  const std::lock_guard lock(living_mutex);
  living.push_back(this);
}

FencedBuffer::~FencedBuffer() {
  const std::lock_guard lock(living_mutex);
  std::erase(living, this);
  munmap(mapping_, open_size_ + 2 * kForbidden);
}

Tensor FencedBuffer::bytes() const {
  return Tensor::borrow(DType::kU8, {static_cast<int64_t>(size_)}, {1},
                        open_ + fence_size_);
}

Tensor FencedBuffer::elements() const {
  return Tensor::borrow(dtype_, shape_, strides_, open_ + fence_size_);
}

abi::ManagedTensor& FencedBuffer::as_dlpack() {
  if (!device_.is_host()) {
    twin_ = device_.allocate(open_size_);
    device_.upload(twin_.get(), open_, open_size_);
  }
  managed_.major_version = 1;
  managed_.tensor = {(twin_ ? twin_.get() : open_) + fence_size_,
                     device_.identity(),
                     static_cast<int32_t>(shape_.size()),
                     to_dlpack(dtype_),
                     shape_.data(),
                     strides_.data(),
                     0};
  return managed_;
}

void FencedBuffer::refresh() const {
  if (twin_)
    device_.upload(twin_.get() + fence_size_, open_ + fence_size_, size_);
}

Words FencedBuffer::reclaim() {
  if (twin_) device_.download(open_, twin_.get(), open_size_);
  const int64_t width = size_of(dtype_);
  Words faults;
  for (const bool is_after : {false, true}) {
    const std::span fence =
        is_after ? std::span(open_ + fence_size_ + size_, open_ + open_size_)
                 : std::span(open_, fence_size_);
    // A fence is whole if it starts right and equals itself shifted by one.
    if (fence[0] == fence_ &&
        std::equal(fence.begin() + 1, fence.end(), fence.begin()))
      continue;
    const int64_t count = std::ssize(fence) / width;
    Shape distances;
    for (int64_t i = 0; i < count; ++i) {
      if (std::ranges::count(fence.subspan(i * width, width), fence_) !=
          width) {
        distances.push_back(is_after ? i + 1 : count - i);
      }
    }
    faults.push_back(
        fmt::format("it wrote out of bounds: {} {} {}, up to {} away",
                    counted(std::ssize(distances), "element"),
                    is_after ? "past the end of" : "before the start of", name_,
                    std::ranges::max(distances)));
  }
  return faults;
}

void FencedBuffer::describe_address(const void* address, char* text,
                                    size_t size) {
  const auto* place = static_cast<const std::byte*>(address);
  for (const FencedBuffer* buffer : living) {
    if (place < buffer->mapping_ ||
        place >= buffer->open_ + buffer->open_size_ + kForbidden)
      continue;
    const std::byte* start = buffer->open_ + buffer->fence_size_;
    const bool is_before = place < start;
    *fmt::format_to_n(
         text, size - 1, "{} bytes {} {}",
         is_before ? start - place
                   : place - start - static_cast<int64_t>(buffer->size_),
         is_before ? "before the start of" : "past the end of", buffer->name_)
         .out = '\0';
  }
}

}  // namespace optape
