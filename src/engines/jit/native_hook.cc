#include "engines/jit/native_hook.h"

#include <sys/wait.h>
#include <unistd.h>

#include "core/error.h"
#include "core/installation.h"
#include "core/process.h"
#include "engines/jit/cache.h"
#include "engines/jit/compilers.h"
#include "engines/jit/settings.h"

namespace optape {

Path build_native_hook(const Path& torch, bool has_cxx11_abi) {
  const Path own = package_folder();
  const Path source = own / "shim" / "torch_hook.cc";
  Words command = find_compiler(source)->program();
  const std::string compiler = find_program(command.front());
  if (compiler.empty())
    throw Unavailable("the compiler {} is not installed", command.front());
  append(command,
         {"-std=c++20", "-O2", "-fPIC", "-shared", "-fvisibility=hidden",
          fmt::format("-D_GLIBCXX_USE_CXX11_ABI={:d}", has_cxx11_abi),
          "-isystem", torch / "include", "-I", own / "include", "-I",
          own / "shim", source, "-L", torch / "lib", "-ltorch_cpu", "-lc10"});
  // Hashing PyTorch's headers would delay every start, and they come with its
  // library.
  const std::string key =
      key_of({shell_command(command), identity_of(compiler),
              identity_of(torch / "lib" / "libtorch_cpu.so")});
  const CacheEntry entry(jit_folder() / ("torch_hook-" + key), "torch_hook.so",
                         key);
  const Path log = entry.folder() / "errors.txt";
  if (!entry.is_current()) require_jit("the native hook");
  entry.ensure([&](const Path& scratch) {
    if (isatty(STDERR_FILENO) != 0)
      fmt::print(stderr, "optape: building a hook for this PyTorch, once\n");
    const Path made = scratch / entry.product().filename();
    append(command, {"-o", made});
    const Finished finished = run_and_capture({command});
    if (WIFSIGNALED(finished.status))
      throw Error("the compiler {}", describe_status(finished.status));
    if (!finished.succeeded()) {
      // An empty library marks the failure, so that no other process repeats
      // it.
      write_file(made, "");
      write_file(log, finished.errors);
    }
    return std::vector{source, own / "shim" / "hook.h",
                       own / "shim" / "descriptions.h",
                       own / "include" / "optape" / "optape.h"};
  });
  if (file_size(entry.product()) == 0)
    throw Unavailable("it does not compile with this PyTorch; see {}",
                      log.string());
  return entry.product();
}

}  // namespace optape
