#pragma once

#include <span>

#include "cli/command.h"
#include "core/text.h"

namespace optape {

struct CommandEntry {
  const char* name;  // After a space: a command of the group before it.
  std::unique_ptr<Command> (*make)();  // Null for a group, and for run-module.
  const char* summary;
  const char* example;
};

std::span<const CommandEntry> command_entries();

// The commands or flags that may follow one, or for "" the first words.
Words words_after(const std::string& command);

std::unique_ptr<Command> make_completion_command();
std::unique_ptr<Command> make_pack_command();

}  // namespace optape
