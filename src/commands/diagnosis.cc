// The commands that look at the installation.

#include "jobs/diagnosis.h"

#include <nlohmann/json.hpp>

#include "commands/command.h"
#include "commands/commands.h"
#include "core/text.h"
#include "core/variables.h"

namespace optape {
namespace {

std::string in_words(const Json& value) {
  if (value.is_string()) return value;
  if (!value.is_structured() || value.empty())
    return value.is_null() || value.empty() ? "none" : dump(value);
  Words parts;
  for (const auto& item : value.items())
    parts.push_back((value.is_object() ? item.key() + " " : "") +
                    in_words(item.value()));
  return join(parts, ", ");
}

class ShowConfigCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_switch("--json", prints_json_, "Print one JSON object");
  }

  int run() override {
    const Json config = describe_installation();
    if (prints_json_) {
      fmt::print("{}\n", dump(config, 2));
      return 0;
    }
    for (const auto& item : config.items()) {
      if (item.key() == "remedies" ||
          (item.key().ends_with("_error") && item.value().is_null()))
        continue;
      const std::string remedy = config["remedies"].value(item.key(), "");
      fmt::print("{:22} {}\n", item.key(),
                 printable(in_words(item.value()) +
                           (remedy.empty() ? "" : " (" + remedy + ")")));
    }
    return 0;
  }

 private:
  bool prints_json_ = false;
};

class EnvCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_switch("--json", prints_json_, "Print one JSON object");
    flags.add_switch("--markdown", prints_table_,
                     "Print the table of the manual, without values");
  }

  int run() override {
    Json all = Json::object();
    if (prints_table_)
      fmt::print("| variable | default | meaning |\n|---|---|---|\n");
    for (const Variable& variable : variables()) {
      const std::string setter = variable.setter();
      if (prints_table_) {
        fmt::print("| `{}`{} | {} | {} |\n", variable.name,
                   variable.has_library_names ? " \\*" : "", variable.preset,
                   variable.meaning);
      } else if (prints_json_) {
        all[std::string(variable.name)] = {
            {"value", variable.value()},
            {"default", variable.preset},
            {"set_by", setter.empty() ? Json() : Json(setter)},
            {"meaning", variable.meaning}};
      } else {
        fmt::print("{}={}  ({}; default {})\n    {}\n", variable.name,
                   printable(variable.value()),
                   setter.empty()            ? "not set"
                   : setter == variable.name ? "set"
                                             : "from " + setter,
                   variable.preset.empty() ? "empty" : variable.preset,
                   variable.meaning);
      }
    }
    if (!all.empty()) fmt::print("{}\n", dump(all, 2));
    return 0;
  }

 private:
  bool prints_json_ = false;
  bool prints_table_ = false;
};

class CheckCommand : public Command {
 public:
  void declare(Flags& /*flags*/) override {}

  int run() override {
    constexpr std::array<std::string_view, 3> kLabels = {"ok", "warning",
                                                         "error"};
    std::array<int64_t, 3> counts = {};
    for (const CheckResult& finding : check_installation()) {
      const auto level = static_cast<size_t>(finding.level);
      ++counts.at(level);
      fmt::print("{:8} {}\n", kLabels.at(level),
                 printable(finding.subject + ": " + finding.text));
    }
    fmt::print("{}, {}\n", counted(counts[2], "error"),
               counted(counts[1], "warning"));
    return counts[2] > 0 ? 1 : 0;
  }
};

}  // namespace

std::unique_ptr<Command> make_show_config_command() {
  return std::make_unique<ShowConfigCommand>();
}
std::unique_ptr<Command> make_env_command() {
  return std::make_unique<EnvCommand>();
}
std::unique_ptr<Command> make_check_command() {
  return std::make_unique<CheckCommand>();
}

}  // namespace optape
