#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

namespace optape {

// Finds the processes of a program that use PyTorch without the hook, as those
// started with `python -I` or with a cleared environment do.
class EscapeWatch {
 public:
  explicit EscapeWatch(pid_t root) : root_(root) {}

  // A note with the remedy for each process that is newly found.
  std::vector<std::string> poll();

 private:
  pid_t root_;
  std::set<pid_t> settled_;
};

}  // namespace optape
