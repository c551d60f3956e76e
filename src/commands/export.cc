#include "commands/export.h"

#include <algorithm>

#include "commands/commands.h"
#include "commands/job_flags.h"
#include "commands/tool.h"
#include "core/draft.h"
#include "core/text.h"
#include "formats/archive.h"
#include "jobs/export/calls.h"
#include "jobs/export/files.h"
#include "jobs/export/synthetic.h"
#include "report/script.h"
#include "report/text.h"

namespace optape {
namespace {

class ExportCommand : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, source_);
    declare_selection(flags, job_.selection);
    flags.add("--as", "FORM", form_,
              "Of one call: python, pytest, flagfile, npy or safetensors. Of "
              "any number: tape or level10");
    flags.add("-o,--output", "PATH", output_, "Where it goes");
    flags.add(
        "--engine", "ENGINE", engine_,
        "On which the call fails: torch[:DEVICE] (default), or module:PATH");
    flags.add_switch("--synthetic", is_synthetic_,
                     "Use random data with the same statistics, on which it "
                     "has to fail too");
    job_.declare_judging(flags);
  }

  int run() override {
    job_.start();
    Words forms = {"python", "pytest", "tape", "npy", "safetensors"};
    for (const Tool& tool : installed_tools()) {
      if (!tool.export_form.name.empty())
        forms.push_back(tool.export_form.name);
      if (tool.export_form.name == form_) added_ = tool.export_form;
    }
    if (!contains(forms, form_))
      throw UsageError("say what to write with --as {}", join(forms, ", "));
    if (output_.empty()) throw UsageError("say where it goes with -o");
    const std::unique_ptr<Source> source = open_source(source_);
    const auto write_many = form_ == "tape" ? export_tape : added_.write_many;
    if (write_many != nullptr && !is_synthetic_)
      return announce_export(write_many(*source, job_.selection, free_folder()),
                             "call", output_);
    Call call = load_call(*source, only_id(*source));
    try {
      if (is_synthetic_) {
        Verifier verifier(job_.judging);
        call = make_synthetic(
            verifier, engine_.empty() ? recorded_engine(call) : engine_, call);
      }
      fmt::print("Wrote call {} to {}\n", printable(call.id),
                 printable(export_one(call).string()));
    } catch (const Unsupported& error) {
      throw Error("call {} cannot be exported as {}: {}", call.id, form_,
                  error.what());
    }
    return 0;
  }

 private:
  std::string only_id(const Source& source) const {
    Words ids;
    job_.selection.for_each(source, [&](const Call& call) {
      if (!is_skipped(call) || !job_.selection.ids.empty())
        ids.push_back(call.id);
    });
    if (ids.size() != 1)
      throw UsageError(
          "this takes one call, and {} are selected; choose with --call ID",
          ids.size());
    return ids[0];
  }

  static Path free_file(const Path& path) {
    if (exists(symlink_status(path)))
      throw UsageError("{} exists; choose another with -o", path.string());
    return path;
  }

  Path free_folder() const {
    if (exists(Path(output_)) &&
        (!is_directory(Path(output_)) || !is_empty(Path(output_))))
      throw UsageError("{} is not empty; choose another with -o", output_);
    return output_;
  }

  Path file_or(const char* name_in_folder) const {
    return output_.ends_with('/') || is_directory(Path(output_))
               ? Path(output_) / name_in_folder
               : Path(output_);
  }

  Path export_script(const Call& call) const {
    Path file = output_;
    if (file.extension() != ".py")
      file /= form_ == "pytest" ? "test_kernel.py" : "reproduce.py";
    const Path data = Path(file).replace_extension(".safetensors");
    const Script script = script_of(reproducer_of(call, engine_, job_.judging),
                                    data.filename(), form_ == "pytest");
    free_file(file);
    free_file(data);
    const FolderDraft draft(absolute(file).parent_path());
    create_directory(draft.path());
    write_safetensors(script.tensors, draft.path() / data.filename());
    write_file(draft.path() / file.filename(), script.text);
    draft.commit();
    return file;
  }

  Path export_one(const Call& call) const {
    if (form_ == "python" || form_ == "pytest") return export_script(call);
    if (added_.write_many != nullptr)
      throw UsageError("--synthetic does not go with --as {}", form_);
    if (form_ == "tape") export_call(call, free_folder());
    if (form_ == "npy") export_npy(call, free_folder());
    if (form_ == "tape" || form_ == "npy") return output_;
    const bool is_own = added_.write_one == nullptr;
    Path file =
        free_file(file_or(is_own ? "call.safetensors" : added_.file_name));
    if (is_own)
      export_safetensors(call, file);
    else
      added_.write_one(call, engine_, job_.judging, file);
    return file;
  }

  std::string source_;
  std::string form_;
  ExportForm added_;  // Where that is a tool's.
  std::string output_;
  std::string engine_;
  bool is_synthetic_ = false;
  JobFlags job_;
};

}  // namespace

int announce_export(const Exported& exported, std::string_view noun,
                    const std::string& output) {
  if (exported.count > 0)
    fmt::print("Wrote {} to {}\n", counted(exported.count, noun),
               printable(output));
  fmt::print("{}", notices_as_text(exported.notices));
  if (exported.has_damaged_call)
    throw Error(
        "{} was not written, since a call is damaged; choose others with "
        "--call",
        output);
  if (exported.count == 0)
    throw Error("{} was not written, since there is no {} to put in it", output,
                noun);
  return std::ranges::any_of(exported.notices, &Notice::is_failure) ? 1 : 0;
}

std::unique_ptr<Command> make_export_command() {
  return std::make_unique<ExportCommand>();
}

}  // namespace optape
