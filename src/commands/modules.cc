// The commands that look at registered modules and their builds.

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "commands/command.h"
#include "commands/commands.h"
#include "core/call_json.h"
#include "engines/jit/build.h"
#include "engines/jit/settings.h"

namespace optape {
namespace {

// A module that cannot be read is reported, and does not hide the others.
std::vector<ModuleBuild> builds_of(const Words& names, int& status) {
  std::vector<ModuleBuild> builds;
  for (const std::string& name :
       names.empty() ? registered_module_files() : names) {
    try {
      builds.emplace_back(find_module(name));
    } catch (const Error& error) {
      report_error(error);
      status = 1;
    }
  }
  return builds;
}

Json library_of(const ModuleBuild& build, BuildStatus status) {
  if (!build.module().library.empty()) return build.module().library;
  if (status == BuildStatus::kNotCompiled) return nullptr;
  return (status == BuildStatus::kAot ? build.aot() : build.jit()).product();
}

Json details_of(const ModuleBuild& build) {
  const BuildStatus status = build.status();
  return {{"name", build.module().name},
          {"status", name_of(status)},
          {"library_path", library_of(build, status)},
          {"aot_path", build.aot().product()},
          {"jit_library_path", build.jit().product()},
          {"build_dir", build.jit().folder()},
          {"ninja_path", build.jit().folder() / "build.ninja"},
          {"sources", build.module().sources},
          {"num_sources", build.module().sources.size()},
          {"num_generated_sources", 0}};
}

// Like MATE's commands of these names, the ones that only look exit 0 whatever
// they find.
class ModuleStatusCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_switch("--detailed", is_detailed_,
                     "Add each module's library and sources");
    flags.add("--filter", "STATUS", filter_,
              "all (default), aot, jit, compiled or not-compiled");
  }

  int run() override {
    if (!contains({"all", "aot", "jit", "compiled", "not-compiled"}, filter_)) {
      throw UsageError(
          "--filter {}: choose all, aot, jit, compiled or not-compiled",
          filter_);
    }
    int ignored = 0;
    const std::vector<ModuleBuild> builds = builds_of({}, ignored);
    size_t width = 0;
    for (const ModuleBuild& build : builds)
      width = std::max(width, build.module().name.size());
    std::map<BuildStatus, int> counts;
    for (const ModuleBuild& build : builds) {
      const BuildStatus status = build.status();
      ++counts[status];
      if (!shows(status)) continue;
      fmt::print("{:{}}  {}\n", printable(build.module().name), width,
                 name_of(status));
      if (!is_detailed_) continue;
      if (const Json library = library_of(build, status); !library.is_null())
        fmt::print("  library: {}\n", printable(library.get<std::string>()));
      for (const Path& source : build.module().sources)
        fmt::print("  source: {}\n", printable(source.string()));
    }
    fmt::print("{}: {} ahead of time, {} just in time, {} not compiled\n",
               counted(std::ssize(builds), "module"), counts[BuildStatus::kAot],
               counts[BuildStatus::kJit], counts[BuildStatus::kNotCompiled]);
    return 0;
  }

 private:
  bool shows(BuildStatus status) const {
    if (status == BuildStatus::kNotCompiled)
      return contains({"all", "not-compiled"}, filter_);
    return contains(
        {"all", "compiled", status == BuildStatus::kAot ? "aot" : "jit"},
        filter_);
  }

  bool is_detailed_ = false;
  std::string filter_ = "all";
};

class ListModulesCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("[MODULE]", "NAME", name_, "Describe this one, as JSON");
  }

  int run() override {
    int status = 0;
    for (const ModuleBuild& build :
         builds_of(name_.empty() ? Words() : Words{name_}, status)) {
      fmt::print("{}\n", name_.empty() ? printable(build.module().name)
                                       : dump(details_of(build), 2));
    }
    return name_.empty() ? 0 : status;
  }

 private:
  std::string name_;
};

class BuildModulesCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("[MODULE]", "NAME", names_, "Only these, by name or path");
  }

  int run() override {
    int status = 0;
    for (const ModuleBuild& build : builds_of(names_, status)) {
      try {
        build.build_ahead();
        fmt::print(
            "{}\n",
            printable(library_of(build, BuildStatus::kAot).get<std::string>()));
      } catch (const Error& error) {
        report_error(error);
        status = 1;
      }
    }
    return status;
  }

 private:
  Words names_;
};

class ExportCompileCommandsCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("[PATH]", "FILE", path_, "Default compile_commands.json");
    flags.add("-o,--output", "FILE", path_, "The same");
    flags.add("--module", "MODULE", names_, "Only these, by name or path");
  }

  int run() override {
    int status = 0;
    const std::vector<ModuleBuild> builds = builds_of(names_, status);
    if (status != 0 && !names_.empty()) return status;
    Json entries = Json::array();
    for (const ModuleBuild& build : builds) {
      for (const BuildStep& step : build.compile_steps(build.jit().folder())) {
        entries.push_back({{"directory", build.module().folder},
                           {"command", shell_command(step.command)},
                           {"file", step.inputs[0]}});
      }
    }
    write_file(path_, dump(entries, 2) + "\n");
    fmt::print("Wrote {} to {}\n", counted(std::ssize(entries), "command"),
               printable(path_));
    return 0;
  }

 private:
  std::string path_ = "compile_commands.json";
  Words names_;
};

class ClearCacheCommand : public Command {
 public:
  void declare(Flags& /*flags*/) override {}

  int run() override {
    fmt::print("Removed {} from {}\n", counted(clear_jit_cache(), "build"),
               printable(jit_folder().string()));
    return 0;
  }
};

}  // namespace

std::unique_ptr<Command> make_module_status_command() {
  return std::make_unique<ModuleStatusCommand>();
}
std::unique_ptr<Command> make_list_modules_command() {
  return std::make_unique<ListModulesCommand>();
}
std::unique_ptr<Command> make_build_modules_command() {
  return std::make_unique<BuildModulesCommand>();
}
std::unique_ptr<Command> make_export_compile_commands_command() {
  return std::make_unique<ExportCompileCommandsCommand>();
}
std::unique_ptr<Command> make_clear_cache_command() {
  return std::make_unique<ClearCacheCommand>();
}

}  // namespace optape
