#pragma once

#include <string>
#include <vector>

#include "engines/worker/worker.h"

namespace optape {

// A Python process that has imported PyTorch once, and forks workers that are
// ready at once. This process adopts them, so that it can wait for them.
class Nursery {
 public:
  explicit Nursery(const std::string& python);
  Nursery(const Nursery&) = delete;
  Nursery& operator=(const Nursery&) = delete;
  ~Nursery();

  // For workers that get this order, which python/optape/_grading reads. It is
  // valid while the nursery lives.
  WorkerStart start_with(std::string order);
  // Ends whatever processes the workers so far have started and left behind.
  void end_descendants();

 private:
  int socket_ = -1;
  pid_t process_ = -1;
  std::vector<pid_t> groups_;
};

}  // namespace optape
