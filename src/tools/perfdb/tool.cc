#include <algorithm>

#include "commands/export.h"
#include "commands/ray_flags.h"
#include "commands/report_file.h"
#include "commands/standard_output.h"
#include "commands/tool.h"
#include "sources/packing.h"
#include "tools/perfdb/database.h"
#include "tools/perfdb/folders.h"
#include "tools/perfdb/profile.h"
#include "tools/perfdb/replay.h"
#include "tools/perfdb/table.h"

namespace optape {
namespace {

class ReplayDatabaseCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("[DATABASE]", "PATH", path_, "A version folder, or one CSV file");
    flags.add("--database-path", "PATH", path_,
              "The same; it overrides the next five");
    flags.add("--database-root", "DIR", place_.root,
              "The folder of all devices (default: that of the msmodeling "
              "checkout that you are in, or this one)");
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
              "cpu, cuda[:N] or torch[:DEVICE]; by default cpu, and torch for "
              "the types that cpu lacks");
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
    options_.falls_back_on_torch = options_.engine.empty();
    if (options_.engine.empty()) options_.engine = "cpu";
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

std::unique_ptr<Source> open_tables(const Path& path,
                                    std::unique_ptr<Source> found) {
  return found ? std::move(found) : open_database(path);
}

void pack_tables(PackContents& contents) {
  if (!contents.members.empty()) return;
  for (const Path& file : table_files(contents.root)) {
    try {
      const Table is_a_table(file);
      contents.add(file);
    } catch (const Error& error) {
      contents.omissions.emplace_back(error.what());
    }
  }
}

template <bool kImports>
std::unique_ptr<Command> make_database_command() {
  return std::make_unique<MakeDatabaseCommand>(kImports);
}

}  // namespace

Tool perfdb_tool() {
  return {.commands =
              {
                  {"perfdb", nullptr,
                   "Replay, import and export a kernel performance database",
                   "optape perfdb replay --database-path db -o out"},
                  {"perfdb replay", make_command<ReplayDatabaseCommand>,
                   "Rebuild each row, run it, check it and time it",
                   "optape perfdb replay --database-path db --ops MatMulV2 "
                   "RmsNorm -o out"},
                  {"perfdb import", make_database_command<true>,
                   "Make a database of an Ascend profile",
                   "optape perfdb import kernel_details.csv -o db"},
                  {"perfdb export", make_database_command<false>,
                   "Make a database of a tape",
                   "optape perfdb export optape_out -o db"},
              },
          .source = {open_tables, pack_tables}};
}

}  // namespace optape
