#include "commands/commands.h"
#include "commands/job_flags.h"
#include "commands/standard_output.h"
#include "report/call_view.h"
#include "report/text.h"

namespace optape {
namespace {

class ListCommand : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, source_);
    declare_selection(flags, selection_);
    flags.add_switch("--json", prints_json_, "Print one JSON object");
  }

  int run() override {
    const std::unique_ptr<Source> source = open_source(source_);
    std::string_view lead = "{\"calls\":[\n";
    bool is_first = true;
    selection_.for_each(*source, [&](const Call& call) {
      if (prints_json_) {
        fmt::print("{}{}", is_first ? lead : ",\n", call_as_json(call));
      } else {
        fmt::print("{}", call_as_line(call));
      }
      is_first = false;
    });
    if (prints_json_) fmt::print("{}\n]}}\n", is_first ? lead : "");
    flush_output();
    fmt::print(stderr, "{}", notices_as_text(source->notices()));
    // A shard may well be empty.
    if (is_first && selection_.shard.empty())
      throw Error("{} holds no call{}", source_,
                  source->size() > 0 ? " that --op matches" : "");
    return 0;
  }

 private:
  std::string source_;
  CallSelection selection_;
  bool prints_json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_list_command() {
  return std::make_unique<ListCommand>();
}

}  // namespace optape
