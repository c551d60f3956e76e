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

struct Finished {
  int status = 0;      // As waitpid gives it.
  std::string output;  // What it wrote to stdout.
  std::string errors;  // And to stderr, if that was captured.
  bool timed_out = false;

  bool succeeded() const { return status == 0; }
};

// Runs a child to its end. With a timeout above 0 it is killed after that long.
Finished run_and_capture(Launch child, bool captures_errors = true,
                         double timeout_seconds = 0);

// The variable's value; where it is unset, any default of core/variables.h.
std::string environment_value(const std::string& name);
// Whether it is set to anything but 0, false or nothing.
bool environment_flag(const std::string& name);

// The path of a program as the shell would find it, or nothing.
std::string find_program(const std::string& name);

// "exited with status 3" or "was ended by signal 11 (Segmentation fault)".
std::string describe_status(int status);

}  // namespace optape
