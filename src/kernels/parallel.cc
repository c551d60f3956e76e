#include "kernels/parallel.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <memory>

namespace optape {
namespace {

std::atomic<bool> single_threaded = false;

}  // namespace

void set_thread_count(int count) {
  static std::unique_ptr<tbb::global_control> cap;
  cap.reset();
  single_threaded = count == 1;
  if (count > 1) {
    cap = std::make_unique<tbb::global_control>(
        tbb::global_control::max_allowed_parallelism, count);
  }
}

void parallel_for(int64_t count, int64_t grain,
                  const std::function<void(int64_t, int64_t)>& body) {
  const int64_t tasks = (count + grain - 1) / grain;
  const auto run = [&](int64_t task) {
    body(task * grain, std::min(count, (task + 1) * grain));
  };
  if (tasks <= 1 || single_threaded) {
    for (int64_t task = 0; task < tasks; ++task) run(task);
    return;
  }
  // Isolated, so that a waiting thread does not pick up an outer task and
  // hold the memory of two.
  tbb::this_task_arena::isolate(
      [&] { tbb::parallel_for(int64_t{0}, tasks, run); });
}

int64_t grain_for(int64_t elements_per_item) {
  constexpr int64_t kElementsPerTask = 1 << 15;
  return std::max<int64_t>(
      1, kElementsPerTask / std::max<int64_t>(elements_per_item, 1));
}

}  // namespace optape
