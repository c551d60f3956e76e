// A function of IREE modules: bytecode, MLIR or native.

#include <algorithm>

#include "bindings/attributes.h"
#include "core/error.h"
#include "engines/jit/mlir.h"
#include "engines/module/declaration.h"
#include "formats/elf.h"
#include "generate/operand_reader.h"
#include "tools/run_module/callee.h"

namespace optape {
namespace {

// IREE's spelling is PATH[@ENTRY][?KEY=VALUE].
bool is_native(const std::string& text) {
  return Path(text.substr(0, text.find_first_of("@?", text.rfind('/') + 1)))
             .extension() == ".so";
}

class IreeCallee : public Callee {
 public:
  explicit IreeCallee(const ModuleRun& run) : run_(run) {
    for (const std::string& module : run.modules)
      call_.modules.push_back(loadable(module));
    if (!is_native(call_.modules.back()))
      module_ = inspect_vmfb(call_.modules.back());
    call_.timeout_seconds = run.judging.worker.timeout_seconds;
    call_.flags = run.iree_flags;
    for (const std::string& device : run.devices)
      call_.flags.push_back("--device=" + device);
    for (const std::string& text : run.parameters)
      call_.flags.push_back("--parameters=" + readable_parameters(text));
    call_.flags.push_back("--module_mode=" + run.module_mode);
    // IREE dropped mmap, and reading the file gives the same values.
    call_.flags.push_back("--parameter_mode=" + (run.parameter_mode == "mmap"
                                                     ? "file"
                                                     : run.parameter_mode));
  }

  Words functions() override {
    if (!module_)
      throw Error("the functions of a native module cannot be listed");
    Words names;
    for (const VmFunction& function : module_->functions) {
      if (!function.name.starts_with("__") &&
          function.name.find('$') == std::string::npos)
        names.push_back(function.name);
    }
    return names;
  }

  std::pair<std::vector<Slot>, Slot> slots() override {
    call_.function = run_.function;
    if (!module_) return {{}, Slot::kAny};
    const Words names = functions();
    if (call_.function.empty() && names.size() == 1) call_.function = names[0];
    const auto found = std::ranges::find(module_->functions, call_.function,
                                         &VmFunction::name);
    if (found != module_->functions.end())
      return {found->parameters, Slot::kAny};
    throw Error("{} exports {}; {}", run_.modules.back(),
                names.empty() ? "nothing" : join(names, ", "),
                call_.function.empty()
                    ? "choose with --function"
                    : "there is no function '" + call_.function + "'");
  }

  Call describe(const Operands& inputs) override {
    std::string op = run_.op;
    if (op.empty() && run_.verifies && run_.judging.bindings.empty()) {
      op = op_suggested_by(call_.function);
      if (op.empty())
        throw UsageError("say which op {} implements, as in --verify=matmul",
                         call_.function);
    }
    Call call = call_on(op.empty() ? "iree." + call_.function : op, inputs,
                        parse_attributes(run_.attributes));
    call.numerics = Numerics().with(Setting::kFlushSubnormals);
    return call;
  }

  Invoked invoke(const Operands& inputs, const Print& print) override {
    call_.inputs = inputs;
    return {call_iree(call_, module_, run_.element_budget, print)};
  }

 private:
  std::string loadable(const std::string& text) const {
    const Path suffix = Path(text).extension();
    if (is_native(text)) {
      if (suffix == ".so" && std::filesystem::exists(text) &&
          !contains(exported_symbols(text), "iree_vm_dynamic_module_create")) {
        throw Error(
            "{} exports neither a kernel (__tvm_ffi_NAME) nor an IREE module "
            "(iree_vm_dynamic_module_create)",
            text);
      }
      return text;
    }
    std::error_code error;
    const bool is_source = suffix == ".mlir" || suffix == ".mlirbc";
    if (text != "-" && !is_source &&
        std::filesystem::is_regular_file(text, error))
      return text;
    const std::string content = read_file(text == "-" ? "/dev/stdin" : text);
    if (content.empty()) throw Error("--module={}: it is empty", text);
    if (is_source || content.find('\0') == std::string::npos) {
      return compile_mlir(content, text == "-" ? "stdin" : text,
                          run_.devices.empty() ? "" : run_.devices[0],
                          run_.compile_flags);
    }
    const Path copy =
        scratch_.path() / fmt::format("module-{}.vmfb", call_.modules.size());
    write_file(copy, content);
    return copy;
  }

  // IREE refuses a whole file over one type that it does not know.
  std::string readable_parameters(const std::string& text) const {
    const ParameterFile file = ParameterFile::parse(text);
    if (lower_case(file.path.extension().string()) != ".gguf") return text;
    Archive archive(file.path);
    if (std::ranges::all_of(archive.index(), &ArchiveEntry::iree_can_read))
      return text;
    const Path copy = scratch_.path() / fmt::format("parameters-{}.safetensors",
                                                    call_.flags.size());
    write_safetensors(archive, copy);
    return file.scope + "=" + copy.string();
  }

  const ModuleRun& run_;
  ScratchFolder scratch_;
  IreeCall call_;
  std::optional<VmModule> module_;
};

}  // namespace

std::unique_ptr<Callee> make_iree_callee(const ModuleRun& run) {
  return std::make_unique<IreeCallee>(run);
}

}  // namespace optape
