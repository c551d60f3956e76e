#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <filesystem>

#include "commands/commands.h"
#include "commands/ray_flags.h"
#include "commands/standard_output.h"
#include "core/error.h"
#include "core/installation.h"
#include "core/spelling.h"

namespace optape {
namespace {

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

// The first word from `start` on that is neither a flag of this command nor the
// value of one.
size_t first_operand(const CLI::App& command, const Words& words,
                     size_t start) {
  size_t i = start;
  for (; i < words.size() && words[i].starts_with('-') && words[i] != "--";
       ++i) {
    const CLI::Option* option = command.get_option_no_throw(words[i]);
    if (option != nullptr && option->get_items_expected_min() > 0) ++i;
  }
  return std::min(i, words.size());
}

// tlparse has the flags of `run` before that word and no "--" after them, and
// it takes a log with no command at all.
Words from_tlparse_spelling(CLI::App& app, Words words) {
  const CLI::App& run = *app.get_subcommand("run");
  const size_t first = first_operand(run, words, 0);
  if (first == words.size()) return words;
  std::error_code unreadable;
  if (words[first] == "run") {
    std::rotate(words.begin(), words.begin() + first,
                words.begin() + first + 1);
    const size_t program = first_operand(run, words, 1);
    if (program < words.size() && words[program] != "--")
      words.insert(words.begin() + program, "--");
  } else if (!contains(words_after(""), words[first]) &&
             std::filesystem::exists(words[first], unreadable)) {
    words.insert(words.begin(), "report");
  }
  return words;
}

// Throws UsageError for the first word that is nearly a command or a flag.
void refuse_misspelling(const Words& words) {
  std::string command;
  Words known = words_after(command);
  for (const std::string& whole : words) {
    const std::string word = split_once(whole, '=').first;
    const bool is_flag = word.starts_with("--");
    if (!is_flag && known[0].starts_with('-')) continue;
    if (!contains(known, word)) {
      const std::string advice = did_you_mean(word, known);
      if (advice.empty()) return;
      throw UsageError("there is no {} {}{}", is_flag ? "flag" : "command",
                       word, advice);
    }
    if (is_flag) continue;
    command += (command.empty() ? "" : " ") + word;
    known = words_after(command);
  }
}

int dispatch(Words given) {
  CLI::App app("Records tensor-kernel calls, and tells which one is wrong.",
               "optape");
  app.set_version_flag("--version", fmt::format("optape {}", version()));
  app.require_subcommand(0, 1);
  app.footer(std::string("Example: ") + command_entries()[0].example);
  std::vector<std::pair<CLI::App*, std::unique_ptr<Command>>> commands;
  for (const CommandEntry& entry : command_entries()) {
    if (entry.summary == nullptr) continue;
    const Words names = split(entry.name, ' ');
    CLI::App* parent = names.size() > 1 ? app.get_subcommand(names[0]) : &app;
    CLI::App* parser = parent->add_subcommand(names.back(), entry.summary);
    parser->footer(std::string("Example: ") + entry.example);
    if (entry.make == nullptr || entry.own_main != nullptr) {
      parser->require_subcommand(1);
      continue;
    }
    commands.emplace_back(parser, entry.make());
    ParserFlags flags(*parser);
    commands.back().second->declare(flags);
  }
  given = from_tlparse_spelling(app, std::move(given));
  // What follows "--" is another program's, and the parser must not touch it.
  const auto end = std::ranges::find(given, "--");
  Words words = respell_ray_flags({given.begin(), end});
  for (const CommandEntry& entry : command_entries()) {
    if (entry.respell != nullptr && !words.empty() && words[0] == entry.name)
      words = entry.respell(words);
  }
  try {
    app.parse(Words(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    refuse_misspelling(words);
    throw UsageError("{}; see --help", error.what());
  }
  for (const auto& [parser, command] : commands) {
    if (!parser->parsed()) continue;
    if (end != given.end()) command->take_program({end + 1, given.end()});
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
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    std::fputs("optape: out of memory\n", stderr);
    return;
  }
  Words lines =
      has_lines ? split(trim(error.what()), '\n') : Words{error.what()};
  for (std::string& line : lines)
    line = printable(replace_all(line, "\t", " "));
  std::fflush(stdout);
  std::fprintf(stderr, "optape: %s\n", join(lines, "\n").c_str());
}

int run_command_line(const Words& words) {
  int (*own_main)(const Words&) = nullptr;
  for (const CommandEntry& entry : command_entries()) {
    if (!words.empty() && words[0] == entry.name) own_main = entry.own_main;
  }
  try {
    const int status = own_main != nullptr
                           ? own_main({words.begin() + 1, words.end()})
                           : dispatch(words);
    require_output_written();
    return status;
  } catch (const std::exception& error) {
    report_error(error);
    const bool is_usage = dynamic_cast<const UsageError*>(&error) != nullptr;
    return is_usage && own_main == nullptr ? 2 : 1;
  }
}

}  // namespace optape
