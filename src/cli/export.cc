#include "jobs/export.h"

#include <algorithm>

#include "cli/job_flags.h"
#include "core/text.h"
#include "report/text.h"

namespace optape {
namespace {

class ExportCommand : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, source_);
    declare_selection(flags, selection_);
    flags.add("--as", "FORM", form_,
              "level10: a root of dumps, with safetensors files");
    flags.add("-o,--output", "PATH", output_, "Where it goes");
  }

  int run() override {
    if (form_ != "level10")
      throw UsageError("say what to write with --as level10");
    if (output_.empty()) throw UsageError("say where it goes with -o");
    const std::unique_ptr<Source> source = open_source(source_);
    if (exists(Path(output_)) && !is_empty(Path(output_)))
      throw UsageError("{} is not empty; choose another with -o", output_);
    const Exported exported = export_dumps(*source, selection_, output_);
    fmt::print("Wrote {} to {}\n{}", counted(exported.count, "call"),
               printable(output_), notices_as_text(exported.notices));
    const bool is_whole =
        std::ranges::none_of(exported.notices, &Notice::is_failure);
    return exported.count > 0 && is_whole ? 0 : 1;
  }

 private:
  std::string source_;
  CallSelection selection_;
  std::string form_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> make_export_command() {
  return std::make_unique<ExportCommand>();
}

}  // namespace optape
