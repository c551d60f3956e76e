#pragma once

#include <cstdint>
#include <functional>

namespace optape {

// Caps the threads of every later parallel_for; 0 lifts the cap.
void set_thread_count(int count);

// Calls `body(begin, end)` for each consecutive range of `grain` items, on any
// thread. The ranges do not depend on the thread count, so results need not.
void parallel_for(int64_t count, int64_t grain,
                  const std::function<void(int64_t, int64_t)>& body);

// The grain at which items of this many elements each are worth a task.
int64_t grain_for(int64_t elements_per_item);

}  // namespace optape
