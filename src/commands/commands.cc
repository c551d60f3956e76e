#include "commands/commands.h"

#include <array>
#include "commands/tool.h"

namespace optape {
namespace {

constexpr auto kCommands = std::to_array<CommandEntry>({
    {"test", make_test_command,
     "Tell whether a kernel is right, on inputs made from one example",
     "optape test kernel.py"},
    {"run", make_run_command, "Record a program, verify it, and write a report",
     "optape run -- python model.py"},
    {"verify", make_verify_command,
     "Judge recorded outputs against a float64 oracle",
     "optape verify optape_out --op '*mm*'"},
    {"replay", make_replay_command,
     "Run calls again, and judge the new outputs beside the recorded ones",
     "optape replay optape_out --engine torch:cuda"},
    {"bench", make_bench_command,
     "Time calls on engines, if their outputs are right",
     "optape bench optape_out --engine cpu --engine torch"},
    {"report", make_report_command,
     "Write a report of calls, of torch.compile's logs, or of both",
     "optape report /tmp/torch_trace -o tl_out"},
    {"diff", make_diff_command, "Tell where two runs part, and why",
     "optape diff good_run bad_run -o report"},
    {"shrink", make_shrink_command, "Make a failing call small",
     "optape shrink optape_out --call 0:42 --engine module:my_gemm.cc -o "
     "small"},
    {"merge", make_merge_command,
     "Join the JSON results of all shards of a job",
     "optape merge shard-*.json -o report"},
    {"pack", make_pack_command, "Make one file of a source, for a bug report",
     "optape pack optape_out --call 0:42 -o bug.tar.zst"},
    {"list", make_list_command, "List the calls of a source",
     "optape list optape_out --op softmax"},
    {"show", make_show_command, "Show one call, with values and statistics",
     "optape show optape_out 0:42"},
    {"export", make_export_command,
     "Write a call as a test, or calls in another form",
     "optape export optape_out --call 0:42 --as pytest -o test_kernel.py"},
    {"module-status", make_module_status_command,
     "Tell which registered modules are built",
     "optape module-status --detailed"},
    {"list-modules", make_list_modules_command,
     "List the registered modules, or describe one",
     "optape list-modules matmul"},
    {"build-modules", make_build_modules_command, "Build modules ahead of time",
     "optape build-modules"},
    {"export-compile-commands", make_export_compile_commands_command,
     "Write compile_commands.json for the modules",
     "optape export-compile-commands --module my_gemm.cc"},
    {"clear-cache", make_clear_cache_command,
     "Remove what was built just in time", "optape clear-cache"},
    {"show-config", make_show_config_command,
     "Show versions, devices and folders", "optape show-config --json"},
    {"env", make_env_command,
     "Show the environment variables that optape reads", "optape env"},
    {"ops", make_ops_command,
     "List the core ops, with their inputs and attributes", "optape ops"},
    {"check", make_check_command,
     "Run a real call on each engine that is present", "optape check"},
    {"completion", make_completion_command,
     "Print a script that completes commands and flags in a shell",
     "source <(optape completion bash)"},
});

std::vector<Tool>& tools() {
  static std::vector<Tool> all;
  return all;
}

}  // namespace

bool install_tools(std::vector<Tool> all) {
  for (const Tool& tool : all) source_formats().push_back(tool.source);
  tools() = std::move(all);
  return true;
}

const std::vector<Tool>& installed_tools() { return tools(); }

std::vector<CommandEntry> command_entries() {
  std::vector<CommandEntry> entries(kCommands.begin(), kCommands.end());
  for (const Tool& tool : tools())
    entries.insert(entries.end(), tool.commands.begin(), tool.commands.end());
  return entries;
}

}  // namespace optape
