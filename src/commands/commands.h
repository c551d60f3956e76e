#pragma once

#include "commands/command.h"

namespace optape {

// The general commands, and those of the installed tools.
std::vector<CommandEntry> command_entries();
// The commands or flags that may follow one, or for "" the first words.
Words words_after(const std::string& command);
// Runs the command that the words after "optape" name, and returns its exit
// status.
int run_command_line(const Words& words);

std::unique_ptr<Command> make_test_command();
std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_verify_command();
std::unique_ptr<Command> make_replay_command();
std::unique_ptr<Command> make_bench_command();
std::unique_ptr<Command> make_report_command();
std::unique_ptr<Command> make_diff_command();
std::unique_ptr<Command> make_shrink_command();
std::unique_ptr<Command> make_merge_command();
std::unique_ptr<Command> make_pack_command();
std::unique_ptr<Command> make_list_command();
std::unique_ptr<Command> make_show_command();
std::unique_ptr<Command> make_export_command();
std::unique_ptr<Command> make_module_status_command();
std::unique_ptr<Command> make_list_modules_command();
std::unique_ptr<Command> make_build_modules_command();
std::unique_ptr<Command> make_export_compile_commands_command();
std::unique_ptr<Command> make_clear_cache_command();
std::unique_ptr<Command> make_show_config_command();
std::unique_ptr<Command> make_env_command();
std::unique_ptr<Command> make_ops_command();
std::unique_ptr<Command> make_check_command();
std::unique_ptr<Command> make_completion_command();

}  // namespace optape
