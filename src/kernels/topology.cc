#include "kernels/topology.h"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <memory>
#include <set>
#include <sstream>
#include <thread>

#include "core/error.h"

namespace optape {
namespace {

constexpr int64_t kMostThreads = 4096;

struct Cpu {
  int id;
  int core;
  int node;
  int kind;  // From 0 for the most frugal.
};

std::vector<int> allowed_cpus() {
  cpu_set_t mask[kMostThreads / CPU_SETSIZE] = {};
  std::vector<int> cpus;
  if (sched_getaffinity(0, sizeof mask, mask) != 0) return cpus;
  for (int cpu = 0; cpu < kMostThreads; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask)) cpus.push_back(cpu);
  }
  return cpus;
}

// Those that this process may use.
std::vector<Cpu> load_cpus() {
  hwloc_topology_t topology = nullptr;
  hwloc_topology_init(&topology);
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(
      topology, hwloc_topology_destroy);
  if (hwloc_topology_load(topology) != 0)
    throw Error("cannot read the machine's topology");
  const std::vector<int> allowed = allowed_cpus();
  std::vector<Cpu> cpus;
  for (hwloc_obj_t unit = nullptr;
       (unit = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, unit)) !=
       nullptr;) {
    const auto id = static_cast<int>(unit->os_index);
    if (hwloc_topology_is_thissystem(topology) != 0 &&
        !std::ranges::binary_search(allowed, id))
      continue;
    const hwloc_obj* core =
        hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, unit);
    cpus.push_back(
        {id, static_cast<int>((core != nullptr ? core : unit)->logical_index),
         hwloc_bitmap_first(unit->nodeset),
         std::max(0, hwloc_cpukinds_get_by_cpuset(topology, unit->cpuset, 0))});
  }
  return cpus;
}

std::vector<int> numbers_in(const std::string& flag, const std::string& list,
                            const std::vector<int>& known) {
  std::vector<int> numbers;
  for (const std::string& word : split(list, ',')) {
    const int64_t number = parse_integer(trim(word)).value_or(-1);
    if (std::ranges::count(known, number) == 0) {
      Words names;
      for (const int one : std::set(known.begin(), known.end()))
        names.push_back(std::to_string(one));
      throw UsageError("--task_topology_{}={}: this process may use {}", flag,
                       list, join(names, ","));
    }
    numbers.push_back(static_cast<int>(number));
  }
  return numbers;
}

std::vector<int> chosen_nodes(const std::string& choice,
                              const std::vector<Cpu>& cpus) {
  std::vector<int> nodes(cpus.size());
  std::ranges::transform(cpus, nodes.begin(), &Cpu::node);
  if (choice == "all") return nodes;
  if (!choice.empty() && choice != "current")
    return numbers_in("nodes", choice, nodes);
  const auto current = std::ranges::find(cpus, sched_getcpu(), &Cpu::id);
  return {current != cpus.end() ? current->node : nodes.at(0)};
}

std::vector<int> physical_cores(const ThreadOptions& options) {
  const std::string& level = options.performance_level;
  const bool wants_low = level == "low" || level == "efficiency";
  const bool wants_high = level == "high" || level == "performance";
  if (!wants_low && !wants_high && !level.empty() && level != "any") {
    throw UsageError(
        "--task_topology_performance_level={}: choose any, low, efficiency, "
        "high or performance",
        level);
  }
  const std::vector<Cpu> cpus = load_cpus();
  const auto [frugal, fast] = std::ranges::minmax(cpus, {}, &Cpu::kind);
  const std::vector<int> nodes = chosen_nodes(options.nodes, cpus);
  const int64_t most =
      options.max_group_count > 0 ? options.max_group_count : 64;
  std::set<int> cores;
  std::multiset<int> by_node;
  std::vector<int> chosen;
  for (const Cpu& cpu : cpus) {
    if ((wants_low && cpu.kind != frugal.kind) ||
        (wants_high && cpu.kind != fast.kind))
      continue;
    if (std::ranges::count(nodes, cpu.node) == 0 ||
        static_cast<int64_t>(by_node.count(cpu.node)) >= most)
      continue;
    if (!cores.insert(cpu.core).second) continue;
    by_node.insert(cpu.node);
    chosen.push_back(cpu.id);
  }
  if (chosen.empty())
    throw UsageError("no core fits the --task_topology flags");
  return chosen;
}

std::string text_of(const Path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return std::string(trim(text.str()));
}

}  // namespace

ThreadPlan plan_threads(const ThreadOptions& options) {
  if (!options.mode.empty() && options.mode != "physical_cores") {
    throw UsageError("--task_topology_mode={}: the only mode is physical_cores",
                     options.mode);
  }
  // IREE's workers need less than an oracle does.
  constexpr int64_t kSmallestStack = 256 << 10;
  ThreadPlan plan{0,
                  {},
                  options.stack_size > 0
                      ? std::max(options.stack_size, kSmallestStack)
                      : 0};
  for (const std::string& list : options.cpu_ids) {
    for (const int cpu : numbers_in("cpu_ids", list, allowed_cpus()))
      plan.cpus.push_back(cpu);
  }
  const bool is_by_core =
      !(options.mode + options.nodes + options.performance_level).empty() ||
      options.max_group_count > 0;
  if (plan.cpus.empty() && options.group_count <= 0 && is_by_core)
    plan.cpus = physical_cores(options);
  int64_t count =
      plan.cpus.empty() ? options.group_count : std::ssize(plan.cpus);
  if (options.threads > 0)
    count = count > 0 ? std::min(count, options.threads) : options.threads;
  plan.count = static_cast<int>(std::clamp<int64_t>(count, 0, kMostThreads));
  if (!plan.cpus.empty()) plan.cpus.resize(plan.count);
  return plan;
}

std::string describe_threads(const ThreadPlan& plan) {
  std::string text = fmt::format(
      "# {}, {}\n",
      counted(plan.count > 0 ? plan.count : allowed_thread_count(), "thread"),
      plan.cpus.empty() ? "not pinned" : "pinned");
  if (plan.stack_size > 0)
    text += fmt::format("# stacks of {}\n", format_byte_size(plan.stack_size));
  for (const Cpu& cpu : load_cpus()) {
    const auto thread = std::ranges::find(plan.cpus, cpu.id);
    if (!plan.cpus.empty() && thread == plan.cpus.end()) continue;
    text += fmt::format(
        "# {}cpu {}, core {}, node {}, kind {}\n",
        plan.cpus.empty()
            ? ""
            : fmt::format("thread {}: ", thread - plan.cpus.begin()),
        cpu.id, cpu.core, cpu.node, cpu.kind);
  }
  return text;
}

double cgroup_cpu_limit(const std::string& membership, const Path& mount) {
  double limit = 0;
  for (const std::string& line : split(membership, '\n')) {
    const auto [controllers, group] =
        split_once(split_once(line, ':').second, ':');
    const bool is_unified = controllers.empty();
    if (!group.starts_with('/') ||
        (!is_unified && !contains(split(controllers, ','), "cpu")))
      continue;
    // Each ancestor's limit holds too.
    for (Path path = group.substr(1);; path = path.parent_path()) {
      const Path folder = mount / controllers / path;
      const auto [quota, period] =
          is_unified ? split_once(text_of(folder / "cpu.max"), ' ')
                     : std::pair(text_of(folder / "cpu.cfs_quota_us"),
                                 text_of(folder / "cpu.cfs_period_us"));
      const double share =
          parse_real(quota).value_or(0) / parse_real(period).value_or(1);
      if (share > 0 && (limit == 0 || share < limit)) limit = share;
      if (!path.has_relative_path()) break;
    }
  }
  return limit;
}

int allowed_thread_count() {
  const auto cpus = static_cast<double>(allowed_cpus().size());
  const double count =
      cpus > 0 ? cpus : std::max(1U, std::thread::hardware_concurrency());
  const double limit =
      cgroup_cpu_limit(text_of("/proc/self/cgroup"), "/sys/fs/cgroup");
  return static_cast<int>(limit > 0 ? std::min(count, std::ceil(limit))
                                    : count);
}

void confine_thread(const std::vector<int>& cpus) {
  cpu_set_t mask[kMostThreads / CPU_SETSIZE] = {};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask);
  sched_setaffinity(0, sizeof mask, mask);
}

}  // namespace optape
