#include "kernels/parallel.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>

#include <algorithm>
#include <future>
#include <memory>
#include <mutex>
#include <optional>

#include "kernels/topology.h"

namespace optape {
namespace {

ThreadPlan current_plan;

class Pool {
 public:
  Pool()
      : workers_(tbb::global_control::max_allowed_parallelism, thread_count()),
        arena_(thread_count()) {
    if (current_plan.stack_size > 0)
      stacks_.emplace(tbb::global_control::thread_stack_size,
                      current_plan.stack_size);
  }

  tbb::task_arena& arena() { return arena_; }

 private:
  tbb::global_control workers_;
  std::optional<tbb::global_control> stacks_;
  tbb::task_arena arena_;
};

std::mutex pool_mutex;
// Never destroyed at exit, when other threads of a program may still use it.
Pool* current_pool = nullptr;

Pool& pool() {
  const std::lock_guard lock(pool_mutex);
  if (current_pool == nullptr) current_pool = new Pool();
  return *current_pool;
}

// A thread may come back in another slot. The first slot's thread starts
// workers of other engines, which would inherit its one CPU, so it keeps all of
// the plan's.
void pin_to_slot() {
  thread_local int pinned = -1;
  const int slot = tbb::this_task_arena::current_thread_index();
  if (slot <= 0 || slot >= std::ssize(current_plan.cpus) ||
      current_plan.cpus[slot] == pinned)
    return;
  pinned = current_plan.cpus[slot];
  confine_thread({pinned});
}

}  // namespace

void set_threads(const ThreadPlan& chosen) {
  const std::lock_guard lock(pool_mutex);
  delete std::exchange(current_pool, nullptr);
  current_plan = chosen;
  if (!current_plan.cpus.empty()) confine_thread(current_plan.cpus);
}

int thread_count() {
  if (current_plan.count > 0) return current_plan.count;
  static const int allowed = allowed_thread_count();
  return allowed;
}

const ThreadPlan& thread_plan() { return current_plan; }

void parallel_for(int64_t count, int64_t grain,
                  const std::function<void(int64_t, int64_t)>& body) {
  const int64_t tasks = (count + grain - 1) / grain;
  const auto run = [&](int64_t task) {
    body(task * grain, std::min(count, (task + 1) * grain));
  };
  if (tasks <= 1 || thread_count() == 1) {
    for (int64_t task = 0; task < tasks; ++task) run(task);
    return;
  }
#ifdef __SANITIZE_THREAD__
  // It cannot see how the system's TBB orders its threads.
  std::future<void> odd = std::async(std::launch::async, [&] {
    for (int64_t task = 1; task < tasks; task += 2) run(task);
  });
  for (int64_t task = 0; task < tasks; task += 2) run(task);
  return odd.get();
#endif
  pool().arena().execute([&] {
    // Isolated, so that a waiting thread does not pick up an outer task and
    // hold the memory of two.
    tbb::this_task_arena::isolate([&] {
      tbb::parallel_for(int64_t{0}, tasks, [&](int64_t task) {
        if (!current_plan.cpus.empty()) pin_to_slot();
        run(task);
      });
    });
  });
}

int64_t grain_for(int64_t elements_per_item) {
  constexpr int64_t kElementsPerTask = 1 << 15;
  return std::max<int64_t>(
      1, kElementsPerTask / std::max<int64_t>(elements_per_item, 1));
}

}  // namespace optape
