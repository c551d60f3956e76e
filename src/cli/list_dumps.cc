#include "cli/command.h"
#include "core/process.h"
#include "core/text.h"
#include "sources/dumps/record.h"
#include "sources/source.h"

namespace optape {
namespace {

std::string status_of(const Call& call) {
  if (call.state == CallState::kDamaged) return "unreadable";
  return call.state == CallState::kReturned ? "completed" : "inputs_saved";
}

// Like MATE's, it exits 0 whatever the state of the calls that it finds.
class ListDumpsCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("[ROOT]", "PATH", root_,
              "By default OPTAPE_DUMP_DIR if it exists, else mate_dumps");
    flags.add_switch("--details", has_details_,
                     "Add the time, and the numbers of tensors");
  }

  int run() override {
    if (root_.empty()) {
      root_ = environment_value("OPTAPE_DUMP_DIR");
      if (!exists(Path(root_)) && exists(Path("mate_dumps")))
        root_ = "mate_dumps";
    }
    const std::unique_ptr<Source> source = open_source(root_);
    if (source->size() == 0) throw Error("{} holds no dumps", root_);
    const std::vector<DumpRecord> records = read_dump_records(root_);
    // A source lists its folders first.
    for (int64_t i = 0; i < source->size(); ++i)
      print(source->call(i),
            i < std::ssize(records) ? records[i] : DumpRecord());
    fmt::print("{} in {}\n", counted(source->size(), "call"), printable(root_));
    return 0;
  }

 private:
  void print(const Call& call, const DumpRecord& record) const {
    const auto stated = [&](const char* key, const std::string& otherwise) {
      return record.text(key).empty() ? otherwise : record.text(key);
    };
    Words lines = {fmt::format("{}: {} [{}]", call.id,
                               stated("function_name", call.function_name()),
                               stated("execution_status", status_of(call)))};
    const std::string damage =
        call.state == CallState::kDamaged ? call.remark : record.damage;
    if (!damage.empty()) lines.push_back("  damaged: " + damage);
    if (has_details_) {
      Arguments passed = call.arguments;
      std::erase_if(passed, is_context);
      int64_t inputs = 0;
      int64_t outputs = 0;
      for_each_tensor(passed, [&](const TensorValue&) { ++inputs; });
      const Arguments produced = call.outcome.outputs();
      for_each_tensor(produced, [&](const TensorValue&) { ++outputs; });
      if (!record.text("timestamp").empty())
        lines.push_back("  timestamp: " + record.text("timestamp"));
      lines.push_back(fmt::format("  tensors: {} in, {} out", inputs, outputs));
    }
    for (const std::string& line : lines) fmt::print("{}\n", printable(line));
  }

  std::string root_;
  bool has_details_ = false;
};

}  // namespace

std::unique_ptr<Command> make_list_dumps_command() {
  return std::make_unique<ListDumpsCommand>();
}

}  // namespace optape
