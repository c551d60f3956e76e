#include "engines/module/module_engine.h"

#include <algorithm>

#include "bindings/core_calls.h"
#include "core/error.h"
#include "engines/module/kernel_launch.h"
#include "engines/module/loaded_module.h"
#include "engines/offloading.h"

namespace optape {
namespace {

// Those for which a user's kernel can stand in.
Words replaceable_ops() {
  Words names;
  for (const OpSchema* op : all_ops()) {
    if (!op->kernel_parameters.empty()) names.push_back(op->name);
  }
  return names;
}

using Settings = std::vector<std::pair<std::string, std::string>>;

class ModuleKernels : public KernelSet {
 public:
  ModuleKernels(const std::string& path, const Settings& settings,
                const EngineContext& context)
      : module_(find_module(path), context.timeout_seconds),
        on_launch_(context.on_launch) {
    for (Kernel kernel : candidates(settings)) {
      for (const auto& [key, value] : settings) kernel.set(key, value);
      module_.guess_op(kernel);
      if (!contains(replaceable_ops(), kernel.op)) continue;
      require_core_op(kernel.op, kernel.attributes);
      module_.deduce(kernel);
      kernel.name_inputs();
      refuse_rivals(kernel);
      kernels_.push_back(std::move(kernel));
    }
    if (kernels_.empty()) {
      throw UsageError(
          "say which op {} implements, as in module:{},op=matmul; an engine "
          "can take {}",
          module_.module().name, path, join(replaceable_ops(), ", "));
    }
  }

  std::string name() const override {
    return "the module " + module_.module().name;
  }
  const std::vector<Kernel>& kernels() const override { return kernels_; }

  KernelOutput run(const Kernel& kernel, const Call& call,
                   const Repeats& repeats) override {
    Arguments arguments;
    Words written;
    for (const std::string& entry : kernel.arguments) {
      const bool is_output = entry == "out";
      arguments.push_back({unused_name(arguments, entry),
                           is_output ? call.outcome.results.at(0)
                                     : argument_value(kernel, entry, call)});
      if (is_output) written.push_back(arguments.back().name);
    }
    if (on_launch_)
      on_launch_({module_.module(), kernel, module_.device_of(kernel), call,
                  arguments, written});
    const KernelRun run = module_.run(kernel, arguments, written, repeats);
    const Arguments outputs =
        written.empty() ? run.outcome.outputs() : run.outcome.writes;
    return {outputs.empty() ? Tensor() : elements_of(outputs[0].value),
            run.faults, run.samples};
  }

 private:
  // Only the first would ever run, and the other would seem to have passed.
  void refuse_rivals(const Kernel& kernel) const {
    for (const Kernel& earlier : kernels_) {
      const auto is_taken = [&](const std::string& dtype) {
        return contains(earlier.dtypes, dtype);
      };
      const bool shares_dtype = earlier.dtypes.empty() ||
                                kernel.dtypes.empty() ||
                                std::ranges::any_of(kernel.dtypes, is_taken);
      const auto differs = [&](const std::string& name) {
        const Value* own = kernel.attribute(name);
        const Value* other = earlier.attribute(name);
        return !earlier.takes(name) &&
               (own != nullptr ? to_string(*own) : "") !=
                   (other != nullptr ? to_string(*other) : "");
      };
      if (earlier.op != kernel.op || !shares_dtype ||
          std::ranges::any_of(Words{"causal", "eps", "scale"}, differs))
        continue;
      throw UsageError(
          "both {} and {} would take the same calls of {}; choose one by "
          "adding ,function=NAME",
          earlier.function, kernel.function, kernel.op);
    }
  }

  std::vector<Kernel> candidates(const Settings& settings) const {
    const auto setting = [&](const std::string& key) {
      return std::ranges::find(settings, key, &Settings::value_type::first);
    };
    if (setting("function") != settings.end())
      return {module_.declared(setting("function")->second)};
    if (setting("op") != settings.end() ||
        setting("arguments") != settings.end())
      return {module_.declared("")};
    std::vector<Kernel> kernels = module_.module().kernels;
    for (Kernel& kernel : kernels)
      kernel.function = module_.declared(kernel.function).function;
    if (!kernels.empty()) return kernels;
    for (const std::string& function : module_.functions()) {
      kernels.push_back(module_.declared(function));
    }
    return kernels;
  }

  LoadedModule module_;
  std::function<void(const KernelLaunch&)> on_launch_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Engine> make_module_engine(const std::string& text,
                                           const EngineContext& context) {
  const auto [path, rest] = std::filesystem::exists(text)
                                ? std::pair(text, std::string())
                                : split_once(text, ',');
  Settings settings;
  for (const std::string& setting : split(rest, ',')) {
    if (!setting.empty()) settings.push_back(split_once(setting, '='));
  }
  return make_offloading_engine(
      std::make_unique<ModuleKernels>(path, settings, context), context);
}

}  // namespace optape
