#include "engines/jit/settings.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "core/error.h"
#include "core/installation.h"
#include "core/process.h"

namespace optape {
namespace {

// "8.0 9.0a;12.0+PTX" as 80, 90a and 120+PTX.
Words architectures_in(const std::string& text, std::string_view source) {
  std::set<std::string> names;
  for (const std::string& word :
       shell_split(replace_all(replace_all(text, ";", " "), ",", " "))) {
    const auto [major, rest] = split_once(word, '.');
    const std::string suffix = rest.substr(std::min<size_t>(1, rest.size()));
    if (parse_integer(major).value_or(0) <= 0 || rest.empty() ||
        std::isdigit(static_cast<unsigned char>(rest[0])) == 0 ||
        !contains({"", "a", "f"}, replace_all(suffix, "+PTX", ""))) {
      throw Error("{} holds '{}'; write MAJOR.MINOR, as in \"8.0 9.0a\"",
                  source, word);
    }
    names.insert(major + rest);
  }
  return {names.begin(), names.end()};
}

Words listed_architectures(const std::string& variable) {
  return architectures_in(environment_value(variable), variable);
}

}  // namespace

Path jit_folder() {
  Path base = environment_value("OPTAPE_WORKSPACE_BASE");
  if (base.empty()) base = environment_value("HOME");
  if (base.empty()) {
    throw Error(
        "there is no place for the build cache: set HOME or "
        "OPTAPE_WORKSPACE_BASE");
  }
  return absolute(base) / ".cache" / "optape" / version() / "cached_ops";
}

Path aot_folder() {
  const Path chosen = environment_value("OPTAPE_AOT_DIR");
  return chosen.empty() ? package_folder() / "aot" : absolute(chosen);
}

std::vector<Path> module_folders() {
  std::vector<Path> folders;
  for (const Path folder :
       split(environment_value("OPTAPE_MODULE_PATH"), ':')) {
    if (!folder.empty()) folders.push_back(absolute(folder));
  }
  folders.push_back(package_folder() / "modules");
  return folders;
}

void require_jit(const std::string& what) {
  if (!environment_flag("OPTAPE_DISABLE_JIT")) return;
  throw Unavailable(
      "{} has no up-to-date build, and OPTAPE_DISABLE_JIT forbids making one",
      what);
}

bool jit_is_verbose() { return environment_flag("OPTAPE_JIT_VERBOSE"); }

Words flags_from(const std::string& variable) {
  return shell_split(environment_value(variable));
}

std::string cpu_architecture() {
  if (std::string chosen = environment_value("OPTAPE_CPU_ARCH");
      !chosen.empty()) {
    return chosen;
  }
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512cd")) {
    return "x86-64-v4";
  }
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                 __builtin_cpu_supports("bmi2")
             ? "x86-64-v3"
             : "x86-64";
#elif defined(__aarch64__)
  return "armv8-a";
#else
  return "native";
#endif
}

Words cuda_architectures() {
  Words names = listed_architectures("OPTAPE_CUDA_ARCH_LIST");
  if (names.empty() && !find_program("nvidia-smi").empty()) {
    const Finished query = run_and_capture(
        {{"nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"}});
    if (query.succeeded())
      names = architectures_in(query.output, "the answer of nvidia-smi");
  }
  // PTX for Ampere runs on every later device too.
  return names.empty() ? Words{"80+PTX"} : names;
}

Words musa_architectures() {
  const Words names = listed_architectures("OPTAPE_MUSA_ARCH_LIST");
  return names.empty() ? Words{"31"} : names;
}

}  // namespace optape
