#include "jobs/diagnosis.h"

#include <nlohmann/json.hpp>
#include <random>

#include "bindings/core_calls.h"
#include "core/error.h"
#include "core/installation.h"
#include "core/process.h"
#include "engines/cuda/cuda_engine.h"
#include "engines/jit/build.h"
#include "engines/jit/compilers.h"
#include "engines/jit/cuda.h"
#include "engines/jit/settings.h"
#include "jobs/replay.h"
#include "kernels/cpu_features.h"
#include "sources/call_list.h"

namespace optape {
namespace {

using Level = CheckResult::Level;
constexpr const char* kMissing = "Not installed";

// What python/optape/_boot/probe.py finds, or an "error".
Json probe_python() {
  try {
    const Finished finished = run_and_capture(
        {{default_python(), package_folder() / "_boot" / "probe.py"}}, true,
        600);
    // Vendors' packages print as they are imported.
    Json found =
        Json::parse(split(trim(finished.output), '\n').back(), nullptr, false);
    if (found.is_object()) return found;
    return {{"error", fmt::format("{} {}: {}", default_python(),
                                  describe_status(finished.status),
                                  split(trim(finished.errors), '\n').back())}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

void add_packages(const Json& found, Json& config, Json& remedies) {
  const auto add = [&](const std::string& name, const std::string& remedy) {
    const std::string key = name + "_version";
    config[key] = found.value(name, kMissing);
    if (found.contains(name + "_error"))
      config[name + "_error"] = found[name + "_error"];
    if (!found.contains(name) && !remedy.empty()) remedies[key] = remedy;
  };
  config["python"] = default_python();
  config["python_error"] = found.value("error", Json());
  add("python", "set OPTAPE_PYTHON to a Python of 3.9 or newer");
  add("torch",
      "install the PyTorch of your device's vendor, or set OPTAPE_PYTHON to a "
      "Python that has it");
  config["torch_backend"] = found.value("torch_backend", Json());
  add("torch_musa", "only for MUSA devices: install the vendor's wheel");
  add("iree_compiler", install_advice("iree"));
  add("iree_runtime", install_advice("iree"));
  add("tvm_ffi", install_advice("modules"));
  config["tvm_ffi_installed"] = found.contains("tvm_ffi");
  config["tvm_ffi_musa_enabled"] =
      lower_case(found.value("tvm_ffi", "")).find("musa") != std::string::npos;
  if (found.contains("torch_musa") && found.contains("tvm_ffi") &&
      !config["tvm_ffi_musa_enabled"].get<bool>())
    remedies["tvm_ffi_musa_enabled"] =
        "torch_musa needs the vendor's MUSA build of apache-tvm-ffi; install "
        "that with --no-deps";
  config["devices"] = found.value("devices", Json::array());
  if (config["devices"].empty())
    remedies["devices"] =
        "for a GPU, install its driver and its vendor's PyTorch";
}

void add_architectures(const std::string& vendor, const std::string& variable,
                       Words (*list)(), Json& config, Json& remedies) {
  const std::string key = vendor + "_arch_list";
  try {
    config[key] = join(list(), " ");
  } catch (const Error& error) {
    config[key] = nullptr;
    remedies[key] = error.what();
  }
  const bool is_detected = vendor == "cuda" && config[key] != "80+PTX";
  config[vendor + "_arch_source"] = !environment_value(variable).empty() ? "env"
                                    : is_detected ? "auto-detected"
                                                  : "default";
}

void add_cuda_engine(Json& config, Json& remedies) {
  const auto add = [&](const std::string& key,
                       const std::function<std::string()>& find) {
    try {
      config[key] = find();
    } catch (const Unavailable& error) {
      config[key] = kMissing;
      remedies[key] = error.what();
    }
  };
  add("cuda_engine", [] { return cuda_device_name("cuda"); });
  add("cublaslt", [] { return find_cuda_library("cublasLt"); });
  add("nvrtc", [] { return find_cuda_library("nvrtc"); });
}

void add_builds(Json& config, Json& remedies) {
  for (const auto& [key, source] :
       {std::pair{"cxx", "a.cc"}, {"nvcc", "a.cu"}, {"mcc", "a.mu"}}) {
    const Compiler& compiler = *find_compiler(source);
    const std::string program = find_program(compiler.program().front());
    config[key] = program.empty() ? kMissing : program;
    if (program.empty())
      remedies[key] = fmt::format(
          "to build {} modules, install {} or set {}", compiler.suffixes[0],
          compiler.default_program, compiler.program_variable);
  }
  config.update({{"jit_dir", nullptr},
                 {"aot_dir", aot_folder()},
                 {"cmake_dir", package_folder() / "cmake"},
                 {"disable_jit", environment_flag("OPTAPE_DISABLE_JIT")},
                 {"jit_verbose", jit_is_verbose()}});
  std::map<BuildStatus, int> counts;
  const Words files = registered_module_files();
  try {
    config["jit_dir"] = jit_folder();
    for (const std::string& file : files)
      ++counts[ModuleBuild(find_module(file)).status()];
  } catch (const Error& error) {
    remedies["jit_stats"] = error.what();
  }
  const int built = counts[BuildStatus::kAot] + counts[BuildStatus::kJit];
  config["jit_stats"] = {{"total", files.size()},
                         {"compiled", built},
                         {"aot", counts[BuildStatus::kAot]},
                         {"jit_compiled", counts[BuildStatus::kJit]},
                         {"not_compiled", std::ssize(files) - built}};
}

Call sample_product() {
  std::minstd_rand random(1);
  const auto matrix = [&](int64_t rows, int64_t columns) {
    const Tensor tensor = Tensor::empty(DType::kF32, {rows, columns});
    for (float& value : std::span(tensor.data<float>(), tensor.numel()))
      value = std::uniform_real_distribution<float>(-1, 1)(random);
    return Value{TensorValue::of(tensor)};
  };
  Call call = make_core_call("matmul", {matrix(33, 64), matrix(64, 17)}, {});
  call.id = "0";
  call.state = CallState::kNotRun;
  call.outcome.results = {
      {TensorValue::without_elements(DType::kF32, {33, 17})}};
  return call;
}

CheckResult try_engine(const std::string& engine, Level if_unavailable) {
  const std::string subject = "engine " + engine;
  try {
    const Results results =
        replay(*make_call_list({sample_product()}), {}, {}, {engine});
    const Judgement& judgement = results.calls.at(0).judgement();
    if (judgement.verdict == Verdict::kPass)
      return {Level::kOk, subject, "a 33x64x17 product passes"};
    return {
        Level::kError, subject,
        fmt::format("{}: {}", name_of(judgement.verdict), judgement.reason)};
  } catch (const Unavailable& error) {
    return {if_unavailable, subject, error.what()};
  } catch (const Error& error) {
    return {Level::kError, subject, error.what()};
  }
}

}  // namespace

Json describe_installation() {
  Json config = {
      {"optape_version", version()},
      {"git_version", git_commit().empty() ? "unknown" : git_commit()}};
  Json remedies = Json::object();
  add_packages(probe_python(), config, remedies);
  config["cpu_targets"] = cpu_targets();
  config["cpu_arch"] = cpu_architecture();
  config["cpu_arch_source"] =
      environment_value("OPTAPE_CPU_ARCH").empty() ? "auto-detected" : "env";
  add_architectures("cuda", "OPTAPE_CUDA_ARCH_LIST", cuda_architectures, config,
                    remedies);
  add_architectures("musa", "OPTAPE_MUSA_ARCH_LIST", musa_architectures, config,
                    remedies);
  // As in MATE, this says whether the architecture is known, and not guessed.
  config["musa_arch_available"] = !config["musa_arch_list"].is_null() &&
                                  config["musa_arch_source"] != "default";
  add_cuda_engine(config, remedies);
  add_builds(config, remedies);
  config["remedies"] = remedies;
  return config;
}

std::vector<CheckResult> check_installation() {
  const Json config = describe_installation();
  const Json& remedies = config["remedies"];
  std::vector<CheckResult> findings;
  const auto report = [&](Level level, const std::string& subject,
                          const std::string& key, const std::string& problem) {
    if (remedies.contains(key))
      findings.push_back(
          {level, subject, problem + remedies[key].get<std::string>()});
  };
  const std::string python = config["python_version"];
  const Words parts = split(python + ".", '.');
  if (!config["python_error"].is_null()) {
    report(Level::kError, "Python", "python_version",
           config["python_error"].get<std::string>() + "; ");
  } else {
    const bool is_old =
        parts[0] != "3" || parse_integer(parts[1]).value_or(0) < 9;
    findings.push_back({is_old ? Level::kError : Level::kOk, "Python",
                        python + (is_old ? " is older than 3.9" : "")});
  }
  for (const std::string name : {"torch", "torch_musa"}) {
    if (config.contains(name + "_error"))
      findings.push_back({Level::kError, name,
                          "it is installed, and fails to import: " +
                              config[name + "_error"].get<std::string>()});
  }
  report(Level::kError, "tvm-ffi", "tvm_ffi_musa_enabled",
         config["tvm_ffi_version"].get<std::string>() + " is no MUSA build; ");
  for (const char* key : {"cuda_arch_list", "musa_arch_list", "jit_stats"})
    report(Level::kError, "settings", key, "");
  report(Level::kWarning, "devices", "devices", "there is none; ");
  if (config["jit_stats"]["aot"] == 0)
    findings.push_back(
        {Level::kWarning, "modules",
         "none is built ahead of time; `optape build-modules` does that"});
  for (const char* engine : {"cpu", "cuda", "torch", "iree", "module:matmul"})
    findings.push_back(try_engine(engine, Level::kWarning));
  for (const Json& device : config["devices"])
    findings.push_back(try_engine(
        "torch:" + device["device"].get<std::string>(), Level::kError));
  return findings;
}

}  // namespace optape
