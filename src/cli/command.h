#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/error.h"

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

// It parses its own flags, and every error of it is status 1.
int run_module_command(const std::vector<std::string>& words);

// IREE's generator reads its flags with argparse: a unique prefix will do, a
// value may be empty, and the last of a flag counts.
std::vector<std::string> respell_generator_flags(
    const std::vector<std::string>& words);

std::unique_ptr<Command> make_bench_command();
std::unique_ptr<Command> make_bench_tests_command();
std::unique_ptr<Command> make_generate_tests_command();
std::unique_ptr<Command> make_run_tests_command();
std::unique_ptr<Command> make_build_modules_command();
std::unique_ptr<Command> make_clear_cache_command();
std::unique_ptr<Command> make_export_compile_commands_command();
std::unique_ptr<Command> make_list_modules_command();
std::unique_ptr<Command> make_module_status_command();
std::unique_ptr<Command> make_check_command();
std::unique_ptr<Command> make_merge_command();
std::unique_ptr<Command> make_diff_command();
std::unique_ptr<Command> make_shrink_command();
std::unique_ptr<Command> make_env_command();
std::unique_ptr<Command> make_export_command();
std::unique_ptr<Command> make_list_dumps_command();
std::unique_ptr<Command> make_show_config_command();
std::unique_ptr<Command> make_export_database_command();
std::unique_ptr<Command> make_import_database_command();
std::unique_ptr<Command> make_replay_database_command();
std::unique_ptr<Command> make_list_command();
std::unique_ptr<Command> make_replay_command();
std::unique_ptr<Command> make_report_command();
std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_show_command();
std::unique_ptr<Command> make_verify_command();

}  // namespace optape
