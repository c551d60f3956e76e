#include "engines/module/loaded_module.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "bindings/attributes.h"
#include "bindings/core_calls.h"
#include "core/installation.h"
#include "engines/jit/build.h"
#include "engines/jit/compilers.h"
#include "engines/kernel/serve.h"
#include "engines/module/declaration.h"
#include "engines/worker/call_worker.h"
#include "formats/elf.h"

namespace optape {

Words kernel_functions(const Path& library) {
  constexpr std::string_view kPrefix = "__tvm_ffi_";
  Words functions;
  for (const std::string& symbol : exported_symbols(library)) {
    // With one more underscore it belongs to the ABI.
    if (symbol.starts_with(kPrefix) && symbol[kPrefix.size()] != '_')
      functions.push_back(symbol.substr(kPrefix.size()));
  }
  std::ranges::sort(functions);
  return functions;
}

LoadedModule::LoadedModule(Module module, double timeout_seconds)
    : module_(std::move(module)) {
  const Path library = ModuleBuild(module_).library();
  functions_ = kernel_functions(library);
  if (functions_.empty()) {
    throw Error(
        "{} exports no kernel; add TVM_FFI_DLL_EXPORT_TYPED_FUNC(name, "
        "function)",
        module_.name);
  }
  worker_ = std::make_unique<CallWorker>(
      Words{package_folder() / "optape", std::string(kKernelWorkerWord)},
      dump({{"runtime", tvm_ffi_runtime()},
            {"library", library},
            {"functions", functions_}}),
      timeout_seconds);
}

LoadedModule::~LoadedModule() = default;

Kernel LoadedModule::declared(const std::string& function) const {
  const std::string usual =
      module_.kernels.size() == 1 && !module_.kernels[0].function.empty()
          ? module_.kernels[0].function
      : functions_.size() == 1       ? functions_[0]
      : contains(functions_, "main") ? "main"
                                     : "";
  const std::string chosen = function.empty() ? usual : function;
  if (!contains(functions_, chosen)) {
    throw Error("{} exports {}; {}", module_.name, join(functions_, ", "),
                chosen.empty() ? "name the function"
                               : "there is no function '" + chosen + "'");
  }
  auto found = std::ranges::find(module_.kernels, chosen, &Kernel::function);
  if (found == module_.kernels.end() && (usual.empty() || chosen == usual)) {
    found = std::ranges::find(module_.kernels, "", &Kernel::function);
  }
  Kernel kernel = found == module_.kernels.end() ? Kernel() : *found;
  kernel.function = chosen;
  return kernel;
}

std::string LoadedModule::device_of(const Kernel& kernel) const {
  return kernel.device.empty() ? linker_of(module_.sources).device
                               : kernel.device;
}

void LoadedModule::guess_op(Kernel& kernel) const {
  if (kernel.op.empty()) kernel.op = op_suggested_by(kernel.function);
  if (kernel.op.empty() &&
      (functions_.size() == 1 || kernel.function == "main"))
    kernel.op = op_suggested_by(module_.name);
}

void LoadedModule::deduce(Kernel& kernel) {
  if (!kernel.arguments.empty()) return;
  kernel.arguments = deduce_arguments(kernel, Json::parse(worker_->greeting())
                                                  .at("metadata")
                                                  .value(kernel.function, ""));
  kernel.is_deduced = true;
}

KernelRun LoadedModule::run(const Kernel& kernel, const Arguments& arguments,
                            const Words& written, const Repeats& repeats) {
  Call call;
  call.op = kernel.function;
  call.arguments = arguments;
  call.written = written;
  const std::string order = fmt::format(
      "its arguments were taken to be {}; declare them if they are not",
      join(kernel.arguments, ", "));
  try {
    const Message reply =
        worker_->run(std::move(call), {{"device", device_of(kernel)}}, repeats);
    const Json json = Json::parse(reply.text);
    KernelRun run{outcome_of(reply), json.at("faults"), json.at("duration_ns"),
                  samples_of(reply)};
    const auto changed_input = [](const std::string& fault) {
      return fault.starts_with("it changed its input");
    };
    if (kernel.is_deduced && std::ranges::any_of(run.faults, changed_input))
      run.faults.push_back(order);
    return run;
  } catch (const InvalidCall& error) {
    if (!kernel.is_deduced) throw;
    throw InvalidCall("{} ({})", error.what(), order);
  }
}

std::optional<Value> constant_in(const std::string& entry) {
  if (entry == "none") return Value();
  if (entry.size() >= 2 && entry.starts_with('\'') && entry.ends_with('\''))
    return Value{entry.substr(1, entry.size() - 2)};
  Value value = parse_attribute("dtype", entry).value;
  if (value.get_if<std::string>() != nullptr) return std::nullopt;
  return value;
}

Value argument_value(const Kernel& kernel, const std::string& entry,
                     const Call& call) {
  const std::string name = canonical_name(entry);
  if (const Value* given = find_argument(call.arguments, name)) {
    // Which corner a kernel masks from is its own affair.
    return name == "causal" && given->get_if<std::string>() != nullptr
               ? Value{true}
               : *given;
  }
  if (const std::optional<Value> constant = constant_in(entry))
    return *constant;
  // As in BLAS, the output is then the addend, and it holds poison.
  if (name == "beta" && !kernel.takes("addend")) return {0.0};
  if (is_core_op(call.op)) {
    const OpSchema& signature = op_named(call.op);
    if (contains(signature.inputs, name) ||
        contains(signature.attributes, name))
      return default_argument(call, name);
  }
  throw Error(
      "the argument '{}' is neither in, out, a constant, nor an input or "
      "attribute of the call",
      entry);
}

}  // namespace optape
