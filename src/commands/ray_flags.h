#pragma once

#include "commands/job_flags.h"

namespace optape {

// --ray: the same command runs as shards on a cluster.
class RayFlags {
 public:
  void declare(Flags& flags);

  // Whether this process is to hand its job out.
  bool is_driver() const { return !address_.empty() && !is_task_; }
  // A task prints its shard, and writes nothing.
  bool is_task() const { return is_task_; }

  // Call this before JobFlags::start.
  void start(JobFlags& job) const;
  Results run(const JobFlags& job) const;

 private:
  std::string address_;
  int64_t shards_ = 0;
  bool takes_gpus_ = false;
  bool is_task_ = false;
};

// Keeps the words for the tasks, and gives a bare --ray its value: the parser
// would take SOURCE for the address.
Words respell_ray_flags(Words words);

}  // namespace optape
