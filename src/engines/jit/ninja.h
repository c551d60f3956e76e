#pragma once

#include "core/file.h"
#include "core/text.h"

namespace optape {

struct BuildStep {
  Words inputs;
  std::string output;
  Words command;
};

// Each command runs in `folder`.
std::string ninja_script(const std::vector<BuildStep>& steps,
                         const Path& folder);

// Runs the build.ninja of a folder. Throws Error with what the compilers said.
void run_ninja(const Path& folder, const std::string& what);

// The prerequisites in a file that -MD wrote.
Words parse_depfile(std::string_view text);

}  // namespace optape
