#include <algorithm>

#include "commands/commands.h"
#include "commands/job_flags.h"
#include "jobs/export/calls.h"
#include "report/text.h"
#include "sources/packing.h"

namespace optape {
namespace {

class PackCommand : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, source_);
    declare_selection(flags, selection_);
    flags.add("-o,--output", "FILE", output_,
              "Default: the name of SOURCE, with .tar.zst");
  }

  int run() override {
    const std::unique_ptr<Source> source = open_source(source_);
    if (output_.empty())
      output_ = canonical(Path(source_)).filename().string() + ".tar.zst";
    if (exists(symlink_status(Path(output_))))
      throw UsageError("{} exists; choose another with -o", output_);
    if (selection_.ids.empty() && selection_.operators.empty() &&
        selection_.shard.empty()) {
      if (!is_directory(Path(source_)))
        throw UsageError("{} is one file already", source_);
      if (source->size() == 0 && !exists(Path(source_) / "trace"))
        throw Error("{} holds no call", source_);
      return pack(source_, source->size());
    }
    const ScratchFolder scratch;
    const Exported exported =
        export_tape(*source, selection_, scratch.path() / "tape");
    fmt::print("{}", notices_as_text(exported.notices));
    if (exported.has_damaged_call)
      throw Error("a selected call is damaged; pack others, or all of {}",
                  source_);
    if (exported.count == 0) throw Error("no call with data is selected");
    pack(scratch.path(), exported.count);
    return std::ranges::any_of(exported.notices, &Notice::is_failure) ? 1 : 0;
  }

 private:
  int pack(const Path& root, int64_t calls) const {
    for (const std::string& omission : pack_source(root, output_))
      fmt::print(stderr, "optape: left out: {}\n", printable(omission));
    fmt::print(
        "Wrote {} to {} ({}). It holds their tensors and source lines.\n",
        counted(calls, "call"), printable(output_),
        format_byte_size(static_cast<int64_t>(file_size(Path(output_)))));
    return 0;
  }

  std::string source_;
  CallSelection selection_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> make_pack_command() {
  return std::make_unique<PackCommand>();
}

}  // namespace optape
