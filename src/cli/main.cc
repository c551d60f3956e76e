#include <malloc.h>
#include <unistd.h>

#include "cli/entry.h"
#include "commands/commands.h"
#include "commands/tool.h"
#include "core/error.h"
#include "core/interruption.h"
#include "engines/cuda/serve.h"
#include "engines/jit/native_hook.h"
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

int print_native_hook(const Path& torch, std::string_view abi) {
  try {
    fmt::print("{}", build_native_hook(torch, abi == "1").string());
    return 0;
  } catch (const std::exception& error) {
    // The program's logs are spared this, since recording goes on without it.
    if (isatty(STDERR_FILENO) != 0)
      fmt::print(stderr, "optape: recording is slower without its hook: {}\n",
                 error.what());
    return 1;
  }
}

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
  if (argc == 4 && argv[1] == optape::kBuildHookWord)
    return optape::print_native_hook(argv[2], argv[3]);
  return optape::run_command_line({argv + 1, argv + argc});
}
