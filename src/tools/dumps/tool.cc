#include "commands/tool.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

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
              "By default OPTAPE_DUMP_DIR if it exists, else the folder of "
              "MATE, FlashInfer or SGLang");
    flags.add_switch("--details", has_details_,
                     "Add the time, and the numbers of tensors");
  }

  int run() override {
    if (root_.empty()) {
      root_ = environment_value("OPTAPE_DUMP_DIR");
      for (const char* other :
           {"mate_dumps", "flashinfer_dumps", "sglang_kernel_api_dumps"}) {
        if (!exists(Path(root_)) && exists(Path(other))) root_ = other;
      }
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
    const Path metadata = record.metadata_file();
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

// A recorder starts this with ROOT and its process id. Standard input ends when
// that process closes its stream or dies, and a byte of output tells it that
// the dumps are written. Other processes may be adding their dumps too.
int dump_at_end(const Words& words) {
  if (fork() != 0) _exit(0);
  // Ctrl-C must not reach it, and it must keep none of the program's pipes
  // open.
  setsid();
  syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);
  std::signal(SIGPIPE, SIG_IGN);
  while (std::getchar() != EOF) {
  }
  const Path root = words.at(0);
  const std::unique_ptr<Source> source = open_source(root);
  CallSelection own;
  const std::unique_ptr<Source> tape = open_source(root / "tape");
  for (int64_t i = 0; i < tape->size(); ++i) {
    Call call = tape->call(i);
    // Under its id on the tape, the root has only a call with no folder yet.
    if (call.origin.process == parse_integer(words.at(1)) &&
        source->find(call.id))
      own.ids.push_back(std::move(call.id));
  }
  DumpWriter writer(root, root);
  if (!own.ids.empty())
    export_each(*tape, own,
                [&](const Call& call) { writer.write(call, call.id); });
  // Nobody reads this after a crash.
  static_cast<void>(write(STDOUT_FILENO, "\n", 1) == 1);
  return 0;
}

}  // namespace

Tool dumps_tool() {
  return {.commands = {{"list-dumps", make_command<ListDumpsCommand>,
                        "List the calls of a root of level-10 dumps",
                        "optape list-dumps mate_dumps --details"},
                       {.name = "dump-at-end",
                        .make = nullptr,
                        .summary = nullptr,
                        .own_main = dump_at_end}},
          .source = {open_root, pack_dumps},
          .export_form = {"level10", export_dumps}};
}

}  // namespace optape
