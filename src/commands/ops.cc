#include <fmt/core.h>

#include <algorithm>
#include "commands/commands.h"
#include "ops/schema.h"

namespace optape {
namespace {

// "a, b, [addend]"
std::string inputs_text(const OpSchema& op) {
  Words inputs = op.inputs;
  for (size_t i = op.required_inputs; i < inputs.size(); ++i)
    inputs[i] = "[" + inputs[i] + "]";
  return join(inputs, ", ");
}

class OpsCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_switch("--markdown", prints_table_,
                     "Print the table of the manual");
  }

  int run() override {
    // Ops that differ in nothing but their names share a row.
    std::vector<std::pair<Words, Words>> rows;
    for (const OpSchema* op : all_ops()) {
      const Words cells = {inputs_text(*op), join(op->attributes, ", "),
                           op->summary};
      const auto row =
          std::ranges::find(rows, cells, &std::pair<Words, Words>::second);
      (row != rows.end() ? *row : rows.emplace_back(Words(), cells))
          .first.push_back(op->name);
    }
    if (prints_table_)
      fmt::print(
          "| op | inputs | attributes | computes |\n|---|---|---|---|\n");
    for (const auto& [names, cells] : rows) {
      if (prints_table_)
        fmt::print("| `{}` | {} |\n", join(names, "`, `"), join(cells, " | "));
      else
        fmt::print("{}({}{}{})\n    {}\n", join(names, ", "), cells[0],
                   cells[1].empty() ? "" : "; ", cells[1], cells[2]);
    }
    return 0;
  }

 private:
  bool prints_table_ = false;
};

}  // namespace

std::unique_ptr<Command> make_ops_command() {
  return make_command<OpsCommand>();
}

}  // namespace optape
