#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace optape {

// The threads of every later parallel_for. The calling thread is the first.
struct ThreadPlan {
  int count = 0;  // 0: as many as the affinity mask and the cgroup allow.
  std::vector<int> cpus = {};  // Empty, or one to pin each thread to.
  int64_t stack_size = 0;      // 0: the default.
};

void set_threads(const ThreadPlan& plan);
inline void set_thread_count(int count) { set_threads({count}); }

int thread_count();
// What the plan says, which other engines are held to as well.
const ThreadPlan& thread_plan();

// Calls `body(begin, end)` for each consecutive range of `grain` items, on any
// thread. The ranges do not depend on the thread count, so results need not.
void parallel_for(int64_t count, int64_t grain,
                  const std::function<void(int64_t, int64_t)>& body);

// The grain at which items of this many elements each are worth a task.
int64_t grain_for(int64_t elements_per_item);

}  // namespace optape
