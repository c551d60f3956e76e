#include "engines/jit/mlir.h"

#include <algorithm>

#include "core/error.h"
#include "core/installation.h"
#include "core/process.h"
#include "engines/jit/cache.h"
#include "engines/jit/settings.h"
#include "kernels/cpu_features.h"

namespace optape {
namespace {

Words target_flags(const std::string& device) {
  const std::string driver = split_once(device, ':').first;
  if (!driver.empty() && !driver.starts_with("local"))
    return {"--iree-hal-target-device=" + driver};
  return {"--iree-hal-target-device=local",
          "--iree-hal-local-target-device-backends=llvm-cpu",
          "--iree-llvmcpu-target-cpu=host"};
}

}  // namespace

Path compile_mlir(const std::string& text, const Path& file,
                  const std::string& device, Words flags) {
  static const Path compiler =
      find_in_extra("iree/compiler/_mlir_libs/iree-compile", "iree");
  // What "host" means here, since a home folder may serve many machines.
  const std::string features = join(cpu_features(), " ");
  append(flags, flags_from("OPTAPE_EXTRA_IREE_FLAGS"));
  const auto is_set = [&](const std::string& prefix) {
    return std::ranges::any_of(flags, [&](const std::string& flag) {
      return flag.starts_with(prefix);
    });
  };
  if (!is_set("--iree-hal-target-")) {
    for (const std::string& flag : target_flags(device)) {
      if (!is_set(split_once(flag, '=').first + "=")) flags.push_back(flag);
    }
  }
  // IREE would compute a function of f64 in f32.
  if (!is_set("--iree-input-demote-f64-to-f32"))
    flags.emplace_back("--iree-input-demote-f64-to-f32=false");
  Words recipe = flags;
  append(recipe, {text, file, features,
                  identity_of(compiler.parent_path() / "libIREECompiler.so")});
  const std::string key = key_of(recipe);
  const std::string name = file.empty() ? "generated" : file.stem().string();
  const CacheEntry entry(jit_folder() / (name + "-" + key), "module.vmfb", key);
  entry.ensure([&](const Path& scratch) {
    // It compiles the text that was hashed, whatever has become of the file.
    const Path source = entry.folder() / "module.mlir";
    require_jit(file.empty() ? "the IREE module for this call" : file.string());
    write_file(source, text);
    Words command = {compiler, source, "-o", scratch / "module.vmfb"};
    append(command, flags);
    if (jit_is_verbose()) fmt::print(stderr, "{}\n", shell_command(command));
    const Finished finished = run_and_capture({command});
    if (finished.succeeded()) return std::vector<Path>();
    const std::string shown = file.empty() ? source : file;
    throw ToolError(fmt::format("{} does not compile; iree-compile {}:", shown,
                                describe_status(finished.status)),
                    replace_all(finished.errors, source.string(), shown));
  });
  return entry.product();
}

}  // namespace optape
