#include <malloc.h>

#include "cli/entry.h"
#include "commands/commands.h"
#include "commands/tool.h"
#include "core/interruption.h"
#include "engines/cuda/serve.h"
#include "engines/kernel/serve.h"

namespace optape {

// Each is defined in the file tool.cc of its folder in src/tools.
Tool compile_trace_tool();
Tool dumps_tool();
Tool matmul_tests_tool();
Tool perfdb_tool();
Tool run_module_tool();

namespace {

// The table of tools, in the order in which their sources are tried. It is
// installed as the library loads, since the C API opens those sources too.
const bool kHasTools = install_tools({
    matmul_tests_tool(),
    dumps_tool(),
    perfdb_tool(),
    run_module_tool(),
    compile_trace_tool(),
});

}  // namespace
}  // namespace optape

int optape_main(int argc, char** argv) {
#ifdef M_MMAP_THRESHOLD
  // Handing each large tensor back to the system costs a page fault per page.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
  optape::end_cleanly_on_signals();
  if (argc == 2 && argv[1] == optape::kKernelWorkerWord)
    optape::serve_kernels();
  if (argc == 2 && argv[1] == optape::kCudaWorkerWord) optape::serve_cuda();
  return optape::run_command_line({argv + 1, argv + argc});
}
