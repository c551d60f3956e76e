#include "commands/tool.h"
#include "commands/command.h"
#include "core/process.h"
#include "core/text.h"
#include "sources/packing.h"
#include "sources/source.h"
#include "tools/dumps/dump_source.h"
#include "tools/dumps/record.h"
#include "tools/dumps/writer.h"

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

std::unique_ptr<Source> open_root(const Path& path,
                                  std::unique_ptr<Source> tape) {
  return is_directory(path) ? open_dumps(path, std::move(tape))
                            : std::move(tape);
}

void pack_dumps(PackContents& contents) {
  const std::vector<DumpRecord> records = read_dump_records(contents.root);
  if (!records.empty()) contents.add(contents.root / kDumpSession);
  for (const DumpRecord& record : records) {
    const Path metadata = record.folder / kDumpMetadata;
    // Without this file the call would vanish, and no longer be damaged.
    if (contents.is_plain(metadata))
      contents.add(metadata);
    else
      write_file(contents.add_copy(metadata.lexically_relative(contents.root)),
                 "");
    for (const Path& file : record.tensor_files()) contents.add(file);
  }
}

Exported export_dumps(const Source& source, const CallSelection& selection,
                      const Path& root) {
  const FolderDraft draft(root);
  DumpWriter writer(draft.path(), root);
  return commit_if_whole(
      draft, export_each(source, selection,
                         [&](const Call& call) { writer.write(call); }));
}

// The recorder starts this with TAPE and STREAM as a process closes its stream
// under OPTAPE_DUMP_SAFETENSORS. Other processes may be adding their dumps too.
int dump_stream(const Words& words) {
  const Path tape = words.at(0);
  const std::unique_ptr<Source> source = open_source(tape);
  CallSelection own;
  for (int64_t i = 0; i < source->size(); ++i) {
    std::string id = source->call(i).id;
    if (id.starts_with(words.at(1) + ":")) own.ids.push_back(std::move(id));
  }
  if (own.ids.empty()) return 0;
  DumpWriter writer(tape.parent_path(), tape.parent_path());
  export_each(*source, own,
              [&](const Call& call) { writer.write(call, call.id); });
  return 0;
}

}  // namespace

Tool dumps_tool() {
  return {.commands = {{"list-dumps", make_command<ListDumpsCommand>,
                        "List the calls of a root of level-10 dumps",
                        "optape list-dumps mate_dumps --details"},
                       {.name = "dump-stream",
                        .make = nullptr,
                        .summary = nullptr,
                        .own_main = dump_stream}},
          .source = {open_root, pack_dumps},
          .export_form = {"level10", export_dumps}};
}

}  // namespace optape
