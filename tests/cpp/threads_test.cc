#include <gtest/gtest.h>
#include <pthread.h>
#include <sched.h>

#include <barrier>

#include "jobs/sampling.h"
#include "kernels/topology.h"

namespace optape {
namespace {

TEST(Threads, TheTightestCgroupOnThePathHolds) {
  const ScratchFolder mount;
  const auto put = [&](const Path& file, std::string_view text) {
    create_directories((mount.path() / file).parent_path());
    write_file(mount.path() / file, text);
  };
  put("pod/cpu.max", "250000 100000\n");
  put("pod/job/cpu.max", "max 100000\n");
  put("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  put("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cpu_limit("0::/pod/job\n", mount.path()), 2.5);
  EXPECT_EQ(cgroup_cpu_limit("4:memory:/pod\n3:cpu,cpuacct:/docker/1\n",
                             mount.path()),
            0.5);
  EXPECT_EQ(cgroup_cpu_limit("0::/other\n2:cpu:/\n", mount.path()), 0);
}

TEST(Threads, WorkersHaveTheStackAndTheCpuOfThePlan) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "under TSan, two plain threads stand in for the pool";
#endif
  const int cpu = sched_getcpu();
  cpu_set_t before;
  sched_getaffinity(0, sizeof before, &before);
  constexpr int64_t kStack = 24 << 20;
  set_threads({3, {cpu, cpu, cpu}, kStack});
  const pthread_t caller = pthread_self();
  std::barrier all_three(3);
  parallel_for(3, 1, [&](int64_t /*task*/, int64_t /*end*/) {
    all_three.arrive_and_wait();
    cpu_set_t mask;
    sched_getaffinity(0, sizeof mask, &mask);
    EXPECT_TRUE(CPU_COUNT(&mask) == 1 && CPU_ISSET(cpu, &mask));
    pthread_attr_t attributes;
    size_t size = 0;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_destroy(&attributes);
    EXPECT_TRUE(pthread_self() == caller || size >= kStack) << size;
  });
  set_threads({});
  sched_setaffinity(0, sizeof before, &before);
}

// Feeds rounds in which every run takes `time(round)`.
Sampler sampled(double (*time)(int), double max_seconds) {
  Sampler sampler(false, max_seconds);
  for (int round = 0; sampler.next().count > 0; ++round)
    sampler.add(Samples(sampler.next().count, time(round)));
  return sampler;
}

TEST(Sampler, LeavesTheWarmUpOutAndStopsWhenSteady) {
  const Sampler sampler =
      sampled([](int round) { return round == 0 ? 5e7 : 1e7; }, 100);
  EXPECT_EQ(sampler.median(), 1e7);
  EXPECT_EQ(sampler.spread(), 0);
  EXPECT_TRUE(sampler.is_stable());
  EXPECT_EQ(sampler.count(), 3 + 5 + 5);
}

TEST(Sampler, SaysSoWhenTimeRunsOutFirst) {
  const Sampler sampler =
      sampled([](int round) { return 1e7 * (1 + round); }, 1);
  EXPECT_FALSE(sampler.is_stable());
  EXPECT_GT(sampler.spread(), 0.2);
}

}  // namespace
}  // namespace optape
