#pragma once

#include <string>

#include "kernels/topology.h"
#include "tools/run_module/run_module.h"

// run-module does not use CLI11, because iree-run-module's flags mean something
// else to it: an empty `--output=` would take the next word as its value, and
// open families such as `--task_*` cannot be declared. An error must also name
// the line of the flagfile that the flag came from.

namespace optape {

struct RunModuleFlags {
  ModuleRun run;
  bool prints_help = false;
  bool prints_json = false;
  bool lists_functions = false;
  bool asks_iree = false;  // A flag makes IREE print something and exit.
  ThreadOptions threads;
};

// Throws UsageError.
RunModuleFlags parse_run_module_flags(const Words& words);

// A flagfile that changes nothing.
std::string run_module_help();
Words run_module_flag_names();

}  // namespace optape
