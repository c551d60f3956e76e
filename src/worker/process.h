#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace optape {

struct Launch {
  std::vector<std::string> command;  // The first word is looked up on PATH.
  // Changes to this process's environment; nothing removes a variable.
  std::map<std::string, std::optional<std::string>> environment = {};
  // Descriptors of this process, by the number that the child gets them as.
  std::map<int, int> descriptors = {};
  bool reads_nothing = false;  // Instead of sharing stdin.
};

// Starts a child with no signal blocked. Throws Unavailable if it cannot.
pid_t launch(const Launch& launch);

// Waits for a child, and returns its status as waitpid gives it.
int wait_for(pid_t child);

// "exited with status 3" or "was ended by signal 11 (Segmentation fault)".
std::string describe_status(int status);

}  // namespace optape
