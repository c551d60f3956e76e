#include "commands/commands.h"
#include "commands/job_flags.h"
#include "core/stored_call.h"
#include "report/call_view.h"

namespace optape {
namespace {

class ShowCommand : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, source_);
    flags.add("ID", "ID", id_, "A call, as `optape list` names it");
    flags.add("--values", "N", most_values_,
              "Show the first N elements of each tensor (default 16)");
    flags.add_switch("--json", prints_json_, "Print one JSON object");
  }

  int run() override {
    bool is_damaged = false;
    CallSelection{{}, {id_}, ""}.for_each(
        *open_source(source_), [&](Call& call) {
          call = as_stored(std::move(call));
          is_damaged = call.state == CallState::kDamaged;
          // One damaged tensor should not hide the others.
          const auto load_one = [&](TensorValue& tensor) {
            try {
              if (tensor.fetch) tensor.data = tensor.fetch();
            } catch (const DamagedData& error) {
              tensor.absent = error.what();
              is_damaged = true;
            }
          };
          for_each_tensor(call.arguments, load_one);
          for_each_outcome_tensor(call.outcome, load_one);
          fmt::print("{}", prints_json_
                               ? call_in_detail_as_json(call, most_values_)
                               : call_in_detail(call, most_values_));
        });
    return is_damaged ? 1 : 0;
  }

 private:
  std::string source_;
  std::string id_;
  int64_t most_values_ = 16;
  bool prints_json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_show_command() {
  return std::make_unique<ShowCommand>();
}

}  // namespace optape
