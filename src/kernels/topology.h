#pragma once

#include <string>
#include <vector>

#include "core/file.h"
#include "core/text.h"
#include "kernels/parallel.h"

namespace optape {

// --threads, and IREE's --task_topology_* and --task_worker_stack_size.
struct ThreadOptions {
  int64_t threads = 0;
  Words cpu_ids;  // Each a list, as "0,1,2".
  int64_t group_count = 0;
  // With any of these there is one thread for each physical core that fits.
  std::string mode;
  std::string nodes;
  std::string performance_level;
  int64_t max_group_count = 0;
  int64_t stack_size = 0;
};

// Loads the machine's topology only if an option needs it. Throws UsageError.
ThreadPlan plan_threads(const ThreadOptions& options);

// For --dump_task_topologies.
std::string describe_threads(const ThreadPlan& plan);

// By the affinity mask and the cgroup's quota.
int allowed_thread_count();

// The CPUs' worth of time that a process may use, or 0 for no limit.
// `membership` is the text of its /proc/PID/cgroup.
double cgroup_cpu_limit(const std::string& membership, const Path& mount);

// Keeps the calling thread, and what it starts, to these CPUs.
void confine_thread(const std::vector<int>& cpus);

}  // namespace optape
