#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/text.h"

namespace optape {

// Where a command declares its flags. It keeps the parser's heavy header out of
// every command's file. `names` is like "-o,--output"; a name without dashes is
// a positional argument, which is required unless it is in brackets.
class Flags {
 public:
  virtual ~Flags() = default;

  virtual void add_switch(const std::string& names, bool& target,
                          const std::string& help) = 0;
  virtual void add(const std::string& names, const std::string& placeholder,
                   std::string& target, const std::string& help) = 0;
  // Numbers are refused where negative.
  virtual void add(const std::string& names, const std::string& placeholder,
                   int64_t& target, const std::string& help) = 0;
  virtual void add(const std::string& names, const std::string& placeholder,
                   double& target, const std::string& help) = 0;
  // May be given many times.
  virtual void add(const std::string& names, const std::string& placeholder,
                   std::vector<std::string>& target,
                   const std::string& help) = 0;
  // Likewise, and each time with any number of words.
  virtual void add_words(const std::string& names,
                         const std::string& placeholder,
                         std::vector<std::string>& target,
                         const std::string& help) = 0;
  // Likewise, and each value is split at commas.
  virtual void add_list(const std::string& names,
                        const std::string& placeholder,
                        std::vector<std::string>& target,
                        const std::string& help) = 0;
};

// A flag has asked for something to be printed, and that is all: exit status 0.
struct Answered {};

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Flags& flags) = 0;
  // Receives the words after "--".
  virtual void take_program(const std::vector<std::string>& /*words*/) {
    throw UsageError("this command takes nothing after --");
  }
  // Returns the exit status.
  virtual int run() = 0;
};

// Writes the message to stderr.
void report_error(const std::exception& error);

struct CommandEntry {
  const char* name;  // After a space: a command of the group before it.
  std::unique_ptr<Command> (*make)();  // Null for a group.
  const char* summary;  // Null hides a command that only optape starts.
  const char* example = "";
  // Rewrites the words of a command line before they are parsed.
  Words (*respell)(const Words&) = nullptr;
  // Set if the command reads its own words. Any error of it is then status 1.
  int (*own_main)(const Words&) = nullptr;
};

template <typename SomeCommand>
std::unique_ptr<Command> make_command() {
  return std::make_unique<SomeCommand>();
}

}  // namespace optape
