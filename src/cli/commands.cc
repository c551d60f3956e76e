#include "cli/commands.h"

#include <array>

namespace optape {
namespace {

constexpr auto kCommands = std::to_array<CommandEntry>({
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
    {"list-dumps", make_list_dumps_command,
     "List the calls of a root of level-10 dumps",
     "optape list-dumps mate_dumps --details"},
    {"export", make_export_command,
     "Write a call as a test, or calls in another form",
     "optape export optape_out --call 0:42 --as pytest -o test_kernel.py"},
    {"matmul-tests", nullptr, "Generate and run suites of matmul tests",
     "optape matmul-tests run --lhs_rhs_type=f32 --shapes=small"},
    {"matmul-tests generate", make_generate_tests_command,
     "Write a suite as MLIR, for IREE's test runner",
     "optape matmul-tests generate --lhs_rhs_type=i8 --shapes=small "
     "--output_matmul_mlir=matmuls.mlir --output_calls_mlir=calls.mlir"},
    {"matmul-tests run", make_run_tests_command,
     "Run a suite on an engine, and judge every element",
     "optape matmul-tests run --lhs_rhs_type=f32 --shapes=large --engine "
     "module:my_gemm.cc"},
    {"matmul-tests bench", make_bench_tests_command,
     "Time a suite's functions, if their outputs are right",
     "optape matmul-tests bench --lhs_rhs_type=f32 --shapes=large --engine cpu "
     "--engine iree"},
    {"perfdb", nullptr,
     "Replay, import and export a kernel performance database",
     "optape perfdb replay --database-path db -o out"},
    {"perfdb replay", make_replay_database_command,
     "Rebuild each row, run it, check it and time it",
     "optape perfdb replay --database-path db --ops MatMulV2 RmsNorm -o out"},
    {"perfdb import", make_import_database_command,
     "Make a database of an Ascend profile",
     "optape perfdb import kernel_details.csv -o db"},
    {"perfdb export", make_export_database_command, "Make a database of a tape",
     "optape perfdb export optape_out -o db"},
    {"run-module", nullptr,
     "Call one kernel: a core op, an IREE module or your own source",
     "optape run-module --module=my_gemm.cc --input=8x4xf32=random "
     "--input=4x8xf32=random --verify"},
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
    {"check", make_check_command,
     "Run a real call on each engine that is present", "optape check"},
    {"completion", make_completion_command,
     "Print a script that completes commands and flags in a shell",
     "source <(optape completion bash)"},
});

}  // namespace

std::span<const CommandEntry> command_entries() { return kCommands; }

}  // namespace optape
