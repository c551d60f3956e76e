#include "commands/commands.h"

namespace optape {
namespace {

class FlagNames : public Flags {
 public:
  using Text = const std::string&;

  void add_switch(Text names, bool& /*target*/, Text /*help*/) override {
    note(names);
  }
  void add(Text names, Text /*value*/, std::string& /*target*/,
           Text /*help*/) override {
    note(names);
  }
  void add(Text names, Text /*value*/, int64_t& /*target*/,
           Text /*help*/) override {
    note(names);
  }
  void add(Text names, Text /*value*/, double& /*target*/,
           Text /*help*/) override {
    note(names);
  }
  void add(Text names, Text /*value*/, Words& /*target*/,
           Text /*help*/) override {
    note(names);
  }
  void add_words(Text names, Text /*value*/, Words& /*target*/,
                 Text /*help*/) override {
    note(names);
  }
  void add_list(Text names, Text /*value*/, Words& /*target*/,
                Text /*help*/) override {
    note(names);
  }

  Words all;

 private:
  void note(Text names) {
    if (!names.starts_with('-')) return;
    // A leading `!` marks the flag that turns a switch off.
    for (const std::string& name : split(names, ','))
      all.push_back(name.substr(name.find('-')));
  }
};

// Commands of a group come before it, so that the first match is the longest.
Words command_names() {
  Words names = {""};
  for (const CommandEntry& entry : command_entries()) {
    if (entry.summary != nullptr) names.insert(names.begin(), entry.name);
  }
  return names;
}

std::string for_bash() {
  std::string script =
      "_optape() {\n  local words\n"
      "  case \" ${COMP_WORDS[*]:1:COMP_CWORD-1} \" in\n"
      "    *' -- '*) return ;;\n";
  for (const std::string& name : command_names())
    script += fmt::format("    ' {} '*) words='{}' ;;\n", name,
                          join(words_after(name), " "));
  return script +
         "  esac\n  local word=${COMP_WORDS[COMP_CWORD]}\n"
         "  [[ $words == -* && $word != -* ]] && return\n"
         "  COMPREPLY=($(compgen -W \"$words\" -- \"$word\"))\n"
         "}\ncomplete -o default -F _optape optape\n";
}

std::string for_fish() {
  std::string script =
      "function __optape_after\n"
      "  set -l typed (commandline -opc)\n"
      "  string match -qr -- $argv[1] \"$typed[2..] \"\nend\n";
  for (const std::string& name : command_names()) {
    for (const std::string& word : words_after(name)) {
      const bool is_flag = word.starts_with('-');
      script += fmt::format(
          "complete -c optape -n '__optape_after \"^{} {}\"' {} {}\n", name,
          is_flag ? "" : "\\$",
          word.starts_with("--") ? "-l"
          : is_flag              ? "-s"
                                 : "-f -a",
          word.substr(word.find_first_not_of('-')));
    }
  }
  return script;
}

class CompletionCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("SHELL", "NAME", shell_, "bash, zsh or fish");
  }

  int run() override {
    if (!contains({"bash", "zsh", "fish"}, shell_))
      throw UsageError(
          "there is no completion for '{}'; choose bash, zsh or fish", shell_);
    if (shell_ == "zsh")
      fmt::print("autoload -U +X bashcompinit && bashcompinit\n");
    fmt::print("{}", shell_ == "fish" ? for_fish() : for_bash());
    return 0;
  }

 private:
  std::string shell_;
};

}  // namespace

Words words_after(const std::string& command) {
  FlagNames words;
  for (const CommandEntry& entry : command_entries()) {
    if (entry.summary == nullptr) continue;
    const auto [first, second] = split_once(entry.name, ' ');
    if (entry.name == command && entry.make != nullptr)
      entry.make()->declare(words);
    else if (command == (second.empty() ? "" : first))
      words.all.push_back(second.empty() ? first : second);
  }
  if (command.empty()) words.all.emplace_back("--version");
  words.all.emplace_back("--help");
  return words.all;
}

std::unique_ptr<Command> make_completion_command() {
  return std::make_unique<CompletionCommand>();
}

}  // namespace optape
