#include <fmt/core.h>
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <array>

#include "cli/command.h"
#include "cli/entry.h"
#include "core/error.h"
#include "core/text.h"

namespace optape {
namespace {

struct CommandEntry {
  const char* name;
  std::unique_ptr<Command> (*make)();
  const char* summary;
  const char* example;
};

constexpr std::array<CommandEntry, 6> kCommands = {{
    {"run", make_run_command, "Record a program, verify it, and write a report",
     "optape run -- python model.py"},
    {"verify", make_verify_command,
     "Judge recorded outputs against a float64 oracle",
     "optape verify optape_out --op '*mm*'"},
    {"replay", make_replay_command,
     "Run calls again, and judge the new outputs beside the recorded ones",
     "optape replay optape_out --engine torch:cuda"},
    {"report", make_report_command, "Verify, and write index.html",
     "optape report optape_out"},
    {"list", make_list_command, "List the calls of a source",
     "optape list optape_out --op softmax"},
    {"show", make_show_command, "Show one call, with values and statistics",
     "optape show optape_out 0:42"},
}};

class ParserFlags : public Flags {
 public:
  explicit ParserFlags(CLI::App& app) : app_(app) {}

  void add_switch(const std::string& names, bool& target,
                  const std::string& help) override {
    app_.add_flag(names, target, help);
  }
  void add(const std::string& names, const std::string& placeholder,
           std::string& target, const std::string& help) override {
    option(names, placeholder, target, help)->required(names[0] != '-');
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
    option(names, placeholder, target, help)->allow_extra_args(false);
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
    return app_.add_option(names, target, help)->type_name(placeholder);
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

int dispatch(int argc, char** argv) {
  CLI::App app("Records tensor-kernel calls, and tells which one is wrong.",
               "optape");
  app.set_version_flag("--version", "optape " OPTAPE_VERSION);
  app.require_subcommand(0, 1);
  std::vector<std::pair<CLI::App*, std::unique_ptr<Command>>> commands;
  for (const CommandEntry& entry : kCommands) {
    CLI::App* parser = app.add_subcommand(entry.name, entry.summary);
    parser->footer(std::string("Example: ") + entry.example);
    commands.emplace_back(parser, entry.make());
    ParserFlags flags(*parser);
    commands.back().second->declare(flags);
  }
  // What follows "--" is another program's, and the parser must not touch it.
  char** const end = std::find(argv, argv + argc, std::string_view("--"));
  try {
    app.parse(static_cast<int>(end - argv), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const bool lacks_dashes =
        argc > 1 && argv[1] == std::string_view("run") && end == argv + argc;
    throw UsageError(
        "{}; {}", error.what(),
        lacks_dashes
            ? "the program goes after --, as in `optape run -- python model.py`"
            : "see --help");
  }
  for (const auto& [parser, command] : commands) {
    if (!parser->parsed()) continue;
    if (end != argv + argc) command->take_program({end + 1, argv + argc});
    return command->run();
  }
  fmt::print(stderr, "{}", app.help());
  return 2;
}

}  // namespace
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
    std::fprintf(stderr, "optape: %s\n",
                 optape::printable(error.what()).c_str());
    return dynamic_cast<const optape::UsageError*>(&error) != nullptr ? 2 : 1;
  }
}
