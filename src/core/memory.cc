#include "core/memory.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include "core/error.h"

namespace optape {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
// malloc reuses smaller blocks by itself.
constexpr size_t kLeastReused = size_t{24} << 20;

std::atomic<int> reuse_count = 0;
std::mutex spare_mutex;
std::multimap<size_t, void*> spare_blocks;

// Returns a block of this size, or else frees all.
void* take_spare(size_t bytes) {
  const std::lock_guard lock(spare_mutex);
  if (auto found = spare_blocks.extract(bytes)) return found.mapped();
  for (const auto& [size, block] : spare_blocks) std::free(block);
  spare_blocks.clear();
  return nullptr;
}

void release(void* block, size_t bytes) {
  if (bytes >= kLeastReused && reuse_count > 0) {
    const std::lock_guard lock(spare_mutex);
    spare_blocks.emplace(bytes, block);
  } else {
    std::free(block);
  }
}

}  // namespace

std::shared_ptr<void> allocate_elements(size_t bytes) {
  const bool is_huge = bytes >= kHugePage;
  void* memory =
      bytes >= kLeastReused && reuse_count > 0 ? take_spare(bytes) : nullptr;
  const size_t alignment = is_huge ? kHugePage : bytes >= 1024 ? 64 : 16;
  if (memory == nullptr && posix_memalign(&memory, alignment, bytes + 1) != 0)
    throw Error("out of memory for a tensor of {} bytes", bytes);
  // Page faults otherwise cost more than the arithmetic on a fresh tensor.
  if (is_huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return {memory, [bytes](void* block) { release(block, bytes); }};
}

MemoryReuse::MemoryReuse() { ++reuse_count; }

MemoryReuse::~MemoryReuse() {
  --reuse_count;
  take_spare(0);
}

}  // namespace optape
