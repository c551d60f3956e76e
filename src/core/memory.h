#pragma once

#include <memory>

namespace optape {

// Memory for a tensor's elements. Throws Error if there is none.
std::shared_ptr<void> allocate_elements(size_t bytes);

// While one of these lives, large blocks that are freed serve the next requests
// of their size. The system would otherwise clear each anew, which costs more
// than most arithmetic. A request of another size first frees them all, so the
// peak of memory does not grow.
class MemoryReuse {
 public:
  MemoryReuse();
  MemoryReuse(const MemoryReuse&) = delete;
  MemoryReuse& operator=(const MemoryReuse&) = delete;
  ~MemoryReuse();
};

}  // namespace optape
