#include "core/variables.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <stdexcept>

namespace optape {
namespace {

constexpr std::string_view kPrefix = "OPTAPE_";

constexpr auto kVariables = std::to_array<Variable>({
    {"OPTAPE_LOGLEVEL", "0",
     "what a decorated function logs: 1 its name, 3 shapes, 5 statistics, 10 "
     "also a tape",
     true},
    {"OPTAPE_LOGDEST", "stdout",
     "stdout, stderr, or a file to append to; %i is the process id", true},
    {"OPTAPE_DUMP_DIR", "optape_dumps", "the folder of the tape at level 10",
     true},
    {"OPTAPE_DUMP_INCLUDE", "",
     "globs, between commas: put only these functions on it", true},
    {"OPTAPE_DUMP_EXCLUDE", "", "the same, for functions to leave out; it wins",
     true},
    {"OPTAPE_DUMP_MAX_SIZE_GB", "20",
     "GiB for each process, beyond which its oldest calls go", true},
    {"OPTAPE_DUMP_MAX_COUNT", "1000",
     "how many of its last calls each process keeps", true},
    {"OPTAPE_DUMP_SAFETENSORS", "0",
     "1 also writes the calls as level-10 folders when the process ends", true},
    {"OPTAPE_PYTHON", "",
     "the interpreter of workers; by default the one that optape is installed "
     "for"},
    {"OPTAPE_MODULE_PATH", "",
     "folders of registered kernel modules, between colons"},
    {"OPTAPE_WORKSPACE_BASE", "",
     "replaces the home folder in the path of the build cache"},
    {"OPTAPE_AOT_DIR", "",
     "the folder of modules built ahead of time; by default aot in the "
     "package"},
    {"OPTAPE_DISABLE_JIT", "0", "1 forbids building on first use"},
    {"OPTAPE_NATIVE_HOOK", "1",
     "0 records through Python alone, and builds no native hook"},
    {"OPTAPE_JIT_VERBOSE", "0", "1 shows the commands of builds"},
    {"OPTAPE_CPU_ARCH", "",
     "for -march; by default the host's level, such as x86-64-v3"},
    {"OPTAPE_CUDA_ARCH_LIST", "",
     "as \"8.0 9.0a\"; by default the visible devices, else 8.0+PTX"},
    {"OPTAPE_MUSA_ARCH_LIST", "", "the same for MUSA; by default 3.1", true},
    {"CXX", "", "the compiler of C++ modules; by default c++"},
    {"OPTAPE_NVCC", "",
     "the compiler of CUDA modules; by default the toolkit's nvcc"},
    {"OPTAPE_MCC", "",
     "the compiler of MUSA modules; by default the toolkit's mcc"},
    {"CUDA_HOME", "",
     "the CUDA toolkit; by default the one on PATH, else /usr/local/cuda"},
    {"MUSA_HOME", "",
     "the MUSA toolkit; by default the one on PATH, else /usr/local/musa"},
    {"MAX_JOBS", "",
     "how many compilers run at once; by default Ninja chooses"},
    {"OPTAPE_EXTRA_CFLAGS", "", "more flags for the C++ compiler"},
    {"OPTAPE_EXTRA_CUDAFLAGS", "", "more flags for nvcc"},
    {"OPTAPE_EXTRA_MUSAFLAGS", "", "more flags for mcc"},
    {"OPTAPE_EXTRA_LDFLAGS", "", "more flags for the linker"},
    {"OPTAPE_EXTRA_IREE_FLAGS", "", "more flags for iree-compile"},
    {"NO_COLOR", "", "any value turns colours off"},
    {"BROWSER", "", "the program that opens reports; by default xdg-open"},
    {"RANK", "",
     "the rank of a recorded process, until init_process_group gives one"},
    {"OPTAPE_RECORD", "",
     "the tape of `optape run`, which sets it for the program"},
    {"OPTAPE_RECORD_SETTINGS", "", "likewise, its flags as JSON"},
    {"OPTAPE_RECORD_HOOKS", "", "likewise, the globs of --hook"},
    {"OPTAPE_TRACE", "", "likewise, its folder for the logs of torch.compile"},
    {"TORCH_TRACE", "",
     "a folder that also gets those logs, once the program has ended"},
    {"TORCH_DTRACE", "", "the same, with more records; it takes precedence"},
    {"INDUCTOR_PROVENANCE", "",
     "`run --inductor-provenance` sets it to 1, unless it is set"},
});

std::string set_value(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

}  // namespace

std::string Variable::setter() const {
  if (!set_value(std::string(name)).empty()) return std::string(name);
  if (!has_library_names) return {};
  for (std::string other : {"MATE_", "FLASHINFER_"}) {
    other += name.substr(kPrefix.size());
    if (!set_value(other).empty()) return other;
  }
  return {};
}

std::string Variable::value() const {
  const std::string set_by = setter();
  return set_by.empty() ? std::string(preset) : set_value(set_by);
}

std::span<const Variable> variables() { return kVariables; }

const Variable* find_variable(std::string_view name) {
  const auto* found = std::ranges::find(kVariables, name, &Variable::name);
  if (found != kVariables.end()) return found;
  if (name.starts_with(kPrefix))
    throw std::logic_error(std::string(name) +
                           " is not in the table of variables");
  return nullptr;
}

}  // namespace optape
