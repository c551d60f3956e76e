#include "tools/run_module/flags.h"

#include <algorithm>
#include <variant>

#include "bindings/attributes.h"
#include "core/error.h"
#include "core/spelling.h"
#include "formats/flagfile.h"

namespace optape {
namespace {

struct Option {
  std::string_view name;
  std::variant<bool*, int64_t*, double*, std::string*, Words*> target;
  std::string_view help;
  Words choices = {};
};

const Words kParameterModes = {"file", "mmap", "preload"};
const Words kModuleModes = {"preload", "mmap"};

std::vector<Option> options_of(RunModuleFlags& flags) {
  ModuleRun& run = flags.run;
  Tolerances& tolerances = run.tolerances;
  return {
      {"module", &run.modules,
       "IREE modules in dependency order (.vmfb, .mlir, native .so, - for "
       "stdin), or one\n"
       "kernel module (.cc, .cpp, .cu, .mu, .so, a manifest, a registered "
       "name).\n"
       "Without one, --function is a core op or a bound operator."},
      {"function", &run.function,
       "The function to call; may be left out if there is only one."},
      {"list_functions", &flags.lists_functions,
       "Print what --function may be."},
      {"input", &run.inputs,
       "An argument:\n"
       "  2x2xf32=1 2 3 4   2x2xf32=random[:SEED]   2x2xf32=@raw.bin   42   "
       "(null)\n"
       "  @a.npy (first array)   +a.npy (next)   *a.npy (all the rest)\n"
       "  @FILE:NAME (safetensors, gguf, irpa)   &2x2xf32 (storage to write)"},
      {"output", &run.outputs,
       "For each result: @FILE replaces, +FILE appends, - prints, nothing "
       "discards.\nA file is raw bytes unless it ends in .npy."},
      {"output_max_element_count", &run.element_budget,
       "How many elements of a tensor are printed."},
      {"expected_output", &run.expected_outputs,
       "For each result: a value as for --input, or (ignored)."},
      {"equality_mode", &tolerances.mode,
       "approximate allows threshold + rtol * |expected|; or exact, absolute, "
       "relative."},
      {"expected_f16_threshold", &tolerances.f16, ""},
      {"expected_bf16_threshold", &tolerances.bf16, ""},
      {"expected_f32_threshold", &tolerances.f32, ""},
      {"expected_f64_threshold", &tolerances.f64, ""},
      {"expected_rtol", &tolerances.relative,
       "It is 0 if you give a threshold, and not this."},
      {"verify", &run.verifies,
       "Judge the result with the oracle. --verify=OP says which core op it "
       "is."},
      {"json", &flags.prints_json,
       "Verify, and print the verdict alone, as JSON."},
      {"record", &run.record, "Add the call to the tape in this folder."},
      {"attr", &run.attributes,
       "NAME=VALUE: an attribute of the op, such as eps=1e-6."},
      {"result", &run.results,
       "The type of an output to allocate, as 4x4xf32, or f32 for the op's own "
       "shape."},
      {"arguments", &run.arguments,
       "What a kernel takes, in order, as in out,x,weight,eps."},
      {"engine", &run.engine,
       "Without --module: cpu (default), torch[:DEVICE], iree[:DEVICE] or "
       "module:PATH."},
      {"device", &run.devices,
       "IREE's device (default local-task), or a kernel's: cpu, cuda[:N], "
       "musa[:N]."},
      {"parameters", &run.parameters,
       "[SCOPE=]FILE: an irpa, gguf or safetensors file."},
      {"parameter_mode", &run.parameter_mode, "file, mmap or preload.",
       kParameterModes},
      {"module_mode", &run.module_mode, "preload or mmap.", kModuleModes},
      {"compile_flag", &run.compile_flags,
       "A flag for the compiler of a .mlir file or a kernel's source."},
      {"numerics", &run.judging.numerics,
       "A setting to allow for, such as tf32."},
      {"bind", &run.judging.bindings,
       "OPERATOR=REFERENCE, as for `optape verify`."},
      {"allow_import", &run.judging.worker.allowed_imports,
       "A module for the PyTorch worker to import."},
      {"timeout", &run.judging.worker.timeout_seconds,
       "Seconds that foreign code may take; 0 is no limit."},
      {"tile", &run.judging.tile,
       "M,N,K: tile sizes of the cpu engine's products."},
      {"threads", &flags.threads.threads,
       "For the cpu engine and the oracle; 0 is all."},
      {"help", &flags.prints_help, "Print this flagfile."},
  };
}

const Words kIreeQueries = {"list_drivers", "list_devices", "dump_devices",
                            "dump_task_topologies", "agents_md"};
const Words kIreeFlags = {"executable_plugin", "instrument_file",
                          "trace_execution", "print_statistics",
                          "print_device_statistics"};
const Words kIreeFamilies = {"device_", "task_", "hip_", "vulkan_", "cuda_"};

struct Setter {
  const Option& option;
  const std::string& text;

  void operator()(bool* target) const { *target = parse_switch("it", text); }
  void operator()(int64_t* target) const {
    if (!parse_integer(text)) throw UsageError("'{}' is not an integer", text);
    *target = *parse_integer(text);
  }
  void operator()(double* target) const {
    *target = parse_real(text).value_or(-1);
    if (!(*target >= 0))
      throw UsageError("'{}' is not a number of at least 0", text);
  }
  void operator()(std::string* target) const {
    *target = text;
    if (!option.choices.empty() && !contains(option.choices, *target))
      throw UsageError("choose {}", join(option.choices, " or "));
  }
  // Only among the values of a call does an empty one hold a place.
  void operator()(Words* target) const {
    if (!text.empty() || option.name.ends_with("put")) target->push_back(text);
  }
};

struct DefaultLine {
  std::string_view name;

  std::string operator()(const bool* /*value*/) const {
    return fmt::format("# --{}\n", name);
  }
  std::string operator()(const Words* /*values*/) const {
    return fmt::format("# --{}=...\n", name);
  }
  std::string operator()(const std::string* value) const {
    return fmt::format("--{}=\"{}\"\n", name, *value);
  }
  std::string operator()(const auto* value) const {
    return fmt::format("--{}={}\n", name, *value);
  }
};

// Those of IREE's flags that steer our own threads too.
void apply_to_threads(const std::string& name, const std::string& text,
                      ThreadOptions& threads) {
  const std::vector<Option> options = {
      {"task_topology_cpu_ids", &threads.cpu_ids, ""},
      {"task_topology_group_count", &threads.group_count, ""},
      {"task_topology_mode", &threads.mode, ""},
      {"task_topology_nodes", &threads.nodes, ""},
      {"task_topology_max_group_count", &threads.max_group_count, ""},
      {"task_topology_performance_level", &threads.performance_level, ""},
      {"task_worker_stack_size", &threads.stack_size, ""}};
  const auto option = std::ranges::find(options, name, &Option::name);
  if (option != options.end())
    std::visit(Setter{*option, text}, option->target);
}

void apply(const Flag& flag, RunModuleFlags& flags) {
  const std::string name = replace_all(flag.name, "-", "_");
  const std::string text = flag.value.value_or("");
  const std::vector<Option> options = options_of(flags);
  const auto option = std::ranges::find(options, name, &Option::name);
  if (name == "verify" && !contains({"", "true", "false", "1", "0"}, text)) {
    flags.run.verifies = true;
    flags.run.op = text;
  } else if (name == "numerics" && !text.empty()) {
    append(flags.run.judging.numerics, split(text, ','));
  } else if (option != options.end()) {
    if (!flag.value && !std::holds_alternative<bool*>(option->target))
      throw UsageError("it needs a value, as in --{}=...", name);
    std::visit(Setter{*option, text}, option->target);
    flags.run.tolerances.given_flags.push_back(name);
  } else if (contains(kIreeQueries, name) || contains(kIreeFlags, name) ||
             std::ranges::any_of(kIreeFamilies, [&](const std::string& family) {
               return name.starts_with(family);
             })) {
    flags.asks_iree |= contains(kIreeQueries, name) &&
                       (name != "agents_md" || parse_switch(name, text));
    apply_to_threads(name, text, flags.threads);
    // IREE has renamed this one.
    const std::string current =
        name == "device_profiling_file" ? "device_profiling_output" : name;
    flags.run.iree_flags.push_back("--" + current +
                                   (flag.value ? "=" + text : ""));
  } else {
    const std::string advice =
        did_you_mean("--" + flag.name, run_module_flag_names());
    throw UsageError("there is no such flag{}",
                     advice.empty() ? "; see --help" : advice);
  }
}

}  // namespace

RunModuleFlags parse_run_module_flags(const Words& words) {
  RunModuleFlags flags;
  for (const Flag& flag : read_flags(words)) {
    try {
      apply(flag, flags);
    } catch (const UsageError& error) {
      throw UsageError("{}--{}: {}", flag.place, flag.name, error.what());
    }
  }
  flags.run.verifies |= flags.prints_json;
  return flags;
}

Words run_module_flag_names() {
  RunModuleFlags flags;
  Words names = {"--flagfile"};
  for (const Option& option : options_of(flags))
    names.push_back(fmt::format("--{}", option.name));
  for (const Words& passed_on : {kIreeQueries, kIreeFlags}) {
    for (const std::string& name : passed_on) names.push_back("--" + name);
  }
  return names;
}

std::string run_module_help() {
  std::string text =
      "# optape run-module: calls one function, with the flags of "
      "iree-run-module.\n"
      "#   optape run-module --module=my_gemm.cc --input=8x4xf32=random "
      "--input=4x8xf32=random --verify\n"
      "# This text is a flagfile: save it, edit it, and pass it as "
      "--flagfile=PATH.\n";
  RunModuleFlags defaults;
  for (const Option& option : options_of(defaults)) {
    if (!option.help.empty())
      text += "\n# " + replace_all(option.help, "\n", "\n# ") + "\n";
    text += std::visit(
        [&](const auto* target) { return DefaultLine{option.name}(target); },
        option.target);
  }
  return text + fmt::format(
                    "\n# Passed on to IREE's runtime:\n#   --{}\n#   --{}\n#   "
                    "--{}*\n",
                    join(kIreeQueries, " --"), join(kIreeFlags, " --"),
                    join(kIreeFamilies, "* --"));
}

}  // namespace optape
