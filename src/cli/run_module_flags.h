#pragma once

#include <string>

#include "jobs/run_module/run_module.h"
#include "kernels/topology.h"

// run-module keeps iree-run-module's way with flags, and so has its own parser.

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
