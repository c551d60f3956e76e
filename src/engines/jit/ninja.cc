#include "engines/jit/ninja.h"

#include "core/error.h"
#include "core/installation.h"
#include "core/process.h"
#include "engines/jit/settings.h"

namespace optape {
namespace {

std::string escaped(const std::string& text) {
  if (text.find_first_of("\n\r") != std::string::npos) {
    throw Error("Ninja cannot hold the line break in '{}'", text);
  }
  return replace_all(text, "$", "$$");
}

std::string escaped_path(const std::string& path) {
  return replace_all(replace_all(escaped(path), " ", "$ "), ":", "$:");
}

std::string ninja_program() {
  // pip puts it beside the interpreter, which need not be on PATH.
  for (const Path& candidate :
       {Path("ninja"), Path(default_python()).parent_path() / "ninja"}) {
    if (std::string found = find_program(candidate); !found.empty())
      return found;
  }
  throw Unavailable("ninja is not installed; {}", install_advice("modules"));
}

// Without Ninja's own lines, and the command that it repeats after each
// failure.
std::string compiler_messages(const std::string& output) {
  Words kept;
  bool is_command = false;
  for (const std::string& line : split(output, '\n')) {
    const bool is_header = line.starts_with("FAILED: ");
    if (!is_command && !is_header && !line.starts_with("ninja: ") &&
        !line.starts_with("[ninja]")) {
      kept.push_back(line);
    }
    is_command = is_header;
  }
  return std::string(trim(join(kept, "\n")));
}

}  // namespace

std::string ninja_script(const std::vector<BuildStep>& steps,
                         const Path& folder) {
  std::string script = fmt::format(
      "rule run\n  command = cd {} && $line\n  description = $out\n",
      escaped(shell_quote(folder.string())));
  for (const BuildStep& step : steps) {
    script += "\nbuild " + escaped_path(step.output) + ": run";
    // Ninja has no escape for a bar, and every build starts from nothing
    // anyway.
    for (const std::string& input : step.inputs) {
      if (input.find('|') == std::string::npos)
        script += " " + escaped_path(input);
    }
    script += "\n  line = " + escaped(shell_command(step.command)) + "\n";
  }
  return script;
}

void run_ninja(const Path& folder, const std::string& what) {
  Words command = {ninja_program(), "-C", folder};
  if (const std::string jobs = environment_value("MAX_JOBS"); !jobs.empty()) {
    append(command, {"-j", jobs});
  }
  if (jit_is_verbose()) command.emplace_back("-v");
  const Finished finished =
      run_and_capture({command, {{"NINJA_STATUS", "[ninja] "}}});
  if (jit_is_verbose())
    fmt::print(stderr, "{}{}", finished.output, finished.errors);
  if (finished.succeeded()) return;
  throw ToolError(what + " does not build:",
                  compiler_messages(finished.output) + finished.errors);
}

Words parse_depfile(std::string_view text) {
  Words words(1);
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view pair = text.substr(i, 2);
    if (pair == "\\ " || pair == "\\#" || pair == "$$") {
      words.back() += text[++i];
    } else if (pair != "\\\n" && !trim(pair.substr(0, 1)).empty()) {
      words.back() += text[i];
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  size_t target = 0;
  while (target < words.size() && !words[target++].ends_with(':')) {
  }
  return {words.begin() + static_cast<int64_t>(target), words.end()};
}

}  // namespace optape
