#include <algorithm>

#include "cli/export.h"
#include "cli/ray_flags.h"
#include "cli/report_file.h"
#include "cli/standard_output.h"
#include "jobs/perfdb/folders.h"
#include "jobs/perfdb/profile.h"
#include "jobs/perfdb/replay.h"

namespace optape {
namespace {

class ReplayDatabaseCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("[DATABASE]", "PATH", path_, "A version folder, or one CSV file");
    flags.add("--database-path", "PATH", path_,
              "The same; it overrides the next five");
    flags.add("--database-root", "DIR", place_.root,
              "The folder of all devices");
    flags.add("--device", "NAME", place_.device,
              "Default ATLAS_800_A3_752T_128G_DIE");
    flags.add("--vllm-version", "V", place_.vllm,
              "Each may be left out where only one folder fits");
    flags.add("--torch-version", "T", place_.torch, "");
    flags.add("--cann-version", "C", place_.cann, "");
    flags.add_words("--ops", "TYPE", options_.types, "Only these kernel types");
    flags.add("--repeat-count", "N", options_.repeats,
              "Timed runs of each row, after one that is not (default 30)");
    flags.add("--update-mode", "MODE", mode_, "all (default), or missing-only");
    flags.add_switch("--fail-fast", options_.fails_fast,
                     "Stop at the first row that is invalid or wrong");
    flags.add("--engine", "ENGINE", options_.engine,
              "cpu (default), cuda[:N] or torch[:DEVICE]");
    flags.add("--assume", "NAME=VALUE", options_.assumptions,
              "Replace an attribute that would be assumed");
    flags.add("--max-memory", "SIZE", max_memory_,
              "Do not run a row whose tensors take more (default: a sixth of "
              "memory)");
    flags.add("--max-gflop", "N", options_.max_gflop,
              "Do not run a row that takes more");
    flags.add_switch(
        "--write", writes_,
        "Write the times into the database, if it is this engine's");
    flags.add("-o,--output", "DIR", output_,
              "Write them into a copy, in a folder named for the engine; and a "
              "report");
    flags.add_switch("--no-browser", skips_browser_, "Do not open the report");
    job_.declare(flags);
    ray_.declare(flags);
  }

  int run() override {
    ray_.start(job_);
    job_.start();
    if (ray_.is_task()) output_.clear();
    writes_ &= !ray_.is_task();
    read_flags();
    const Path reports = writes_ ? options_.target / "reports" : Path(output_);
    if (!reports.empty()) require_room_for_report(reports);
    options_.print = [&](const std::string& line) {
      if (!job_.prints_json()) fmt::print("{}\n", printable(line));
      if (!line.starts_with("[OK]") ||
          line.find(" repeat=1/") != std::string::npos)
        flush_output();
    };
    const Results measured = ray_.is_driver() ? ray_.run(job_) : Results();
    if (ray_.is_driver()) take_over(measured);
    Results results = replay_database(options_, job_.selection, job_.judging);
    results.source = options_.database;
    results.rerun = {"perfdb", "replay", "--database-path", results.source};
    for (const std::string& assumption : options_.assumptions)
      append(results.rerun, {"--assume", assumption});
    if (!output_.empty())
      results.notices.push_back(
          {false, "the copy is " + options_.target.string()});
    job_.complete(results);
    const int status = job_.deliver(results);
    if (!reports.empty()) publish_report(results, reports, !skips_browser_);
    return status;
  }

 private:
  void take_over(const Results& measured) {
    options_.measured = &measured;
    if (!options_.target.empty() &&
        std::ranges::count(measured.notices, measured_on(options_.engine),
                           &Notice::text) == 0)
      throw Error(
          "nothing is written, since not every node has the device {}; run "
          "this where they all do",
          device_folder(options_.engine));
  }

  void read_flags() {
    if (options_.repeats < 1)
      throw UsageError("--repeat-count must be positive");
    if (mode_ != "all" && mode_ != "missing-only")
      throw UsageError("--update-mode {}: choose all or missing-only", mode_);
    if (options_.engine != "cpu" &&
        !contains({"torch", "cuda"}, split_once(options_.engine, ':').first))
      throw UsageError(
          "--engine {}: choose cpu, cuda[:N] or torch[:DEVICE]; `optape bench` "
          "takes the others",
          options_.engine);
    if (path_.empty() && place_.root.empty())
      throw UsageError("give --database-path or --database-root");
    if (writes_ && !output_.empty())
      throw UsageError("give either --write or -o");
    options_.takes_only_missing = mode_ != "all";
    if (!max_memory_.empty())
      options_.max_bytes = static_cast<double>(parse_byte_size(max_memory_));
    const Path& database = options_.database =
        path_.empty() ? place_.find() : Path(path_);
    if (!exists(database)) throw Error("{} does not exist", database.string());
    if (writes_) {
      require_own_folder(database, options_.engine, place_.device);
      options_.target =
          is_directory(database) ? database : absolute(database).parent_path();
    }
    if (!output_.empty())
      options_.target = folder_of_copy(database, output_, options_.engine);
  }

  std::string path_;
  DatabasePlace place_;
  DatabaseReplay options_;
  std::string mode_ = "all";
  std::string max_memory_;
  bool writes_ = false;
  std::string output_;
  bool skips_browser_ = false;
  JobFlags job_;
  RayFlags ray_;
};

class MakeDatabaseCommand : public Command {
 public:
  explicit MakeDatabaseCommand(bool imports) : imports_(imports) {}

  void declare(Flags& flags) override {
    if (imports_) {
      flags.add("PROFILE", "PATH", source_,
                "A kernel_details or op_summary file, or a folder with some");
    } else {
      declare_source(flags, source_);
      declare_selection(flags, selection_);
    }
    flags.add("-o,--output", "DIR", output_, "The version folder to make");
    flags.add_switch("--overwrite", overwrites_,
                     "Replace tables that are there");
  }

  int run() override {
    if (output_.empty()) throw UsageError("say where it goes with -o");
    const Exported made =
        imports_ ? import_profile(source_, output_, overwrites_)
                 : export_database(*open_source(source_), selection_, output_,
                                   overwrites_);
    return announce_export(made, "row", output_);
  }

 private:
  bool imports_;
  std::string source_;
  CallSelection selection_;
  std::string output_;
  bool overwrites_ = false;
};

}  // namespace

std::unique_ptr<Command> make_replay_database_command() {
  return std::make_unique<ReplayDatabaseCommand>();
}
std::unique_ptr<Command> make_import_database_command() {
  return std::make_unique<MakeDatabaseCommand>(true);
}
std::unique_ptr<Command> make_export_database_command() {
  return std::make_unique<MakeDatabaseCommand>(false);
}

}  // namespace optape
