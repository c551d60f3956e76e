#include "engines/jit/compilers.h"

#include <algorithm>

#include "core/process.h"
#include "engines/jit/settings.h"

namespace optape {
namespace {

Words no_flags() { return {}; }

Words host_flags() {
  return {"-std=c++20", "-O3", "-fPIC", "-march=" + cpu_architecture()};
}

Words cuda_targets() {
  Words flags;
  for (const std::string& name : cuda_architectures()) {
    const auto [number, ptx] = split_once(name, '+');
    const std::string prefix = "-gencode=arch=compute_" + number + ",code=";
    flags.push_back(prefix + "sm_" += number);
    if (!ptx.empty()) flags.push_back(prefix + "compute_" += number);
  }
  return flags;
}

Words cuda_flags() {
  Words flags = {"-std=c++20", "-O3", "-Xcompiler=-fPIC",
                 "--expt-relaxed-constexpr"};
  append(flags, cuda_targets());
  return flags;
}

Words musa_flags() {
  Words flags = {"-std=c++17", "-O3", "-fPIC", "-x", "musa"};
  for (const std::string& name : musa_architectures()) {
    flags.push_back("--offload-arch=mp_" + name);
  }
  return flags;
}

const std::vector<Compiler>& compilers() {
  static const std::vector<Compiler> table = {
      {{".cc", ".cpp", ".cxx"},
       "cpu",
       "c++",
       "CXX",
       "",
       "",
       "OPTAPE_EXTRA_CFLAGS",
       host_flags,
       no_flags},
      {{".cu"},
       "cuda",
       "nvcc",
       "OPTAPE_NVCC",
       "CUDA_HOME",
       "/usr/local/cuda",
       "OPTAPE_EXTRA_CUDAFLAGS",
       cuda_flags,
       cuda_targets},
      {{".mu"},
       "musa",
       "mcc",
       "OPTAPE_MCC",
       "MUSA_HOME",
       "/usr/local/musa",
       "OPTAPE_EXTRA_MUSAFLAGS",
       musa_flags,
       [] { return Words{"-lmusart"}; }},
  };
  return table;
}

}  // namespace

Words Compiler::program() const {
  if (Words chosen = flags_from(program_variable); !chosen.empty())
    return chosen;
  const auto in_toolkit = [&](const Path& toolkit) {
    return toolkit.empty() ? ""
                           : find_program(toolkit / "bin" / default_program);
  };
  for (const std::string& found :
       {in_toolkit(environment_value(toolkit_variable)),
        find_program(default_program), in_toolkit(default_toolkit)}) {
    if (!found.empty()) return {found};
  }
  return {default_program};
}

const Compiler* find_compiler(const Path& source) {
  for (const Compiler& compiler : compilers()) {
    if (contains(compiler.suffixes, source.extension().string()))
      return &compiler;
  }
  return nullptr;
}

const Compiler& linker_of(const std::vector<Path>& sources) {
  const Compiler* last = &compilers().front();
  for (const Path& source : sources)
    last = std::max(last, find_compiler(source));
  return *last;
}

std::string source_suffixes() {
  Words suffixes;
  for (const Compiler& compiler : compilers())
    append(suffixes, compiler.suffixes);
  return join(suffixes, ", ");
}

}  // namespace optape
