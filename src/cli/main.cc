#include <fmt/core.h>
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <array>

#include "cli/command.h"
#include "cli/entry.h"
#include "cli/ray_flags.h"
#include "core/error.h"
#include "core/installation.h"
#include "core/text.h"
#include "worker/cuda/serve.h"
#include "worker/kernel/serve.h"

namespace optape {
namespace {

struct CommandEntry {
  const char* name;  // After a space: a command of the group before it.
  std::unique_ptr<Command> (*make)();  // Null for a group.
  const char* summary;
  const char* example;
};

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
});

class ParserFlags : public Flags {
 public:
  explicit ParserFlags(CLI::App& app) : app_(app) {}

  void add_switch(const std::string& names, bool& target,
                  const std::string& help) override {
    app_.add_flag(names, target, help);
  }
  void add(const std::string& names, const std::string& placeholder,
           std::string& target, const std::string& help) override {
    option(names, placeholder, target, help)
        ->required(names[0] != '-' && names[0] != '[');
  }
  void add(const std::string& names, const std::string& placeholder,
           int64_t& target, const std::string& help) override {
    option(names, placeholder, target, help)->check(not_negative());
  }
  void add(const std::string& names, const std::string& placeholder,
           double& target, const std::string& help) override {
    option(names, placeholder, target, help)->check(not_negative());
  }
  void add(const std::string& names, const std::string& placeholder,
           std::vector<std::string>& target, const std::string& help) override {
    option(names, placeholder, target, help)->allow_extra_args(names[0] != '-');
  }
  void add_words(const std::string& names, const std::string& placeholder,
                 std::vector<std::string>& target,
                 const std::string& help) override {
    option(names, placeholder, target, help)->delimiter(',');
  }
  void add_list(const std::string& names, const std::string& placeholder,
                std::vector<std::string>& target,
                const std::string& help) override {
    option(names, placeholder, target, help)
        ->allow_extra_args(false)
        ->delimiter(',');
  }

 private:
  template <typename T>
  CLI::Option* option(const std::string& names, const std::string& placeholder,
                      T& target, const std::string& help) {
    const std::string bare =
        names[0] == '[' ? names.substr(1, names.size() - 2) : names;
    return app_.add_option(bare, target, help)->type_name(placeholder);
  }

  static CLI::Validator not_negative() {
    return {[](const std::string& text) {
              return parse_real(text).value_or(-1) >= 0
                         ? ""
                         : "'" + text + "' is not a number of at least 0";
            },
            ""};
  }

  CLI::App& app_;
};

bool is_run_module(int argc, char** argv) {
  return argc > 1 && argv[1] == std::string_view("run-module");
}

// tlparse's users put the flags of `run` before that word.
void move_command_forward(const CLI::App& command, Words& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == command.get_name()) {
      std::rotate(words.begin(), words.begin() + i, words.begin() + i + 1);
      return;
    }
    if (!words[i].starts_with('-')) return;
    const CLI::Option* option = command.get_option_no_throw(words[i]);
    if (option != nullptr && option->get_items_expected_min() > 0) ++i;
  }
}

int dispatch(int argc, char** argv) {
  if (is_run_module(argc, argv))
    return run_module_command({argv + 2, argv + argc});
  if (argc == 2 && argv[1] == kKernelWorkerWord) serve_kernels();
  if (argc == 2 && argv[1] == kCudaWorkerWord) serve_cuda();
  CLI::App app("Records tensor-kernel calls, and tells which one is wrong.",
               "optape");
  app.set_version_flag("--version", fmt::format("optape {}", version()));
  app.require_subcommand(0, 1);
  std::vector<std::pair<CLI::App*, std::unique_ptr<Command>>> commands;
  for (const CommandEntry& entry : kCommands) {
    const Words names = split(entry.name, ' ');
    CLI::App* parent = names.size() > 1 ? app.get_subcommand(names[0]) : &app;
    CLI::App* parser = parent->add_subcommand(names.back(), entry.summary);
    parser->footer(std::string("Example: ") + entry.example);
    if (entry.make == nullptr) {
      parser->require_subcommand(1);
      continue;
    }
    commands.emplace_back(parser, entry.make());
    ParserFlags flags(*parser);
    commands.back().second->declare(flags);
  }
  app.add_subcommand(
      "run-module",
      "Call one kernel: a core op, an IREE module or your own source");
  // What follows "--" is another program's, and the parser must not touch it.
  char** const end = std::find(argv, argv + argc, std::string_view("--"));
  Words words = respell_ray_flags({argv + 1, end});
  if (!words.empty() && words[0] == "matmul-tests")
    words = respell_generator_flags(words);
  move_command_forward(*app.get_subcommand("run"), words);
  try {
    app.parse(Words(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const bool lacks_dashes =
        !words.empty() && words[0] == "run" && end == argv + argc;
    throw UsageError(
        "{}; {}", error.what(),
        lacks_dashes
            ? "the program goes after --, as in `optape run -- python model.py`"
            : "see --help");
  }
  for (const auto& [parser, command] : commands) {
    if (!parser->parsed()) continue;
    if (end != argv + argc) command->take_program({end + 1, argv + argc});
    try {
      return command->run();
    } catch (const Answered&) {
      return 0;
    }
  }
  fmt::print(stderr, "{}", app.help());
  return 2;
}

}  // namespace

void report_error(const std::exception& error) {
  const bool has_lines = dynamic_cast<const ToolError*>(&error) != nullptr;
  Words lines =
      has_lines ? split(trim(error.what()), '\n') : Words{error.what()};
  for (std::string& line : lines)
    line = printable(replace_all(line, "\t", " "));
  std::fflush(stdout);
  std::fprintf(stderr, "optape: %s\n", join(lines, "\n").c_str());
}

}  // namespace optape

int optape_main(int argc, char** argv) {
#ifdef M_MMAP_THRESHOLD
  // Handing each large tensor back to the system costs a page fault per page.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
  try {
    const int status = optape::dispatch(argc, argv);
    if (std::fflush(stdout) != 0)
      throw optape::Error("cannot write the output");
    return status;
  } catch (const std::exception& error) {
    optape::report_error(error);
    const bool is_usage =
        dynamic_cast<const optape::UsageError*>(&error) != nullptr;
    return is_usage && !optape::is_run_module(argc, argv) ? 2 : 1;
  }
}
