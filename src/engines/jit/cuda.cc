#include "engines/jit/cuda.h"

#include "core/installation.h"
#include "core/process.h"
#include "core/shared_library.h"
#include "engines/jit/cache.h"
#include "engines/jit/settings.h"

namespace optape {
namespace {

// NVRTC opens this by name, and the loader does not look beside NVRTC.
void open_builtins(const Path& nvrtc) {
  std::error_code ignored;
  for (const auto& file :
       std::filesystem::directory_iterator(nvrtc.parent_path(), ignored)) {
    if (file.path().filename().string().starts_with("libnvrtc-builtins.so."))
      dlopen(file.path().c_str(), RTLD_LAZY);
  }
}

// A driver runs nothing from a toolkit of a later major version.
bool is_driver_before_13() {
  try {
    int version = 0;
    return SharedLibrary("libcuda.so.1").call("cuDriverGetVersion", &version) ==
               0 &&
           version < 13000;
  } catch (const Unavailable&) {
    return false;
  }
}

std::string compile(const Path& source, const std::string& architecture) {
  const std::string library = find_cuda_library("nvrtc");
  open_builtins(library);
  const SharedLibrary nvrtc(library);
  const auto fetch = [&](const std::string& what, void* program) {
    size_t size = 0;
    nvrtc.call("nvrtcGet" + what + "Size", program, &size);
    std::string text(size, '\0');
    if (size > 0) nvrtc.call("nvrtcGet" + what, program, text.data());
    return text;
  };
  const Words flags = {"--gpu-architecture=sm_" + architecture, "--std=c++17",
                       "--include-path=" + source.parent_path().string()};
  std::vector<const char*> options;
  for (const std::string& flag : flags) options.push_back(flag.c_str());
  void* program = nullptr;
  int status =
      nvrtc.call("nvrtcCreateProgram", &program, read_file(source).c_str(),
                 source.c_str(), 0, nullptr, nullptr);
  if (status == 0)
    status = nvrtc.call("nvrtcCompileProgram", program,
                        static_cast<int>(options.size()), options.data());
  std::string product = fetch(status == 0 ? "CUBIN" : "ProgramLog", program);
  nvrtc.call("nvrtcDestroyProgram", &program);
  if (status != 0)
    throw ToolError(
        fmt::format("NVRTC cannot compile {} for sm_{} (status {}):",
                    source.string(), architecture, status),
        product.substr(0, product.find('\0')));
  return product;
}

}  // namespace

std::string find_cuda_library(const std::string& name) {
  Words files = {"lib" + name + ".so.12"};
  Words in_wheels = {
      (name == "nvrtc" ? "nvidia/cuda_nvrtc/lib/" : "nvidia/cublas/lib/") +
      files[0]};
  std::string advice = install_advice("cuda");
  if (is_driver_before_13()) {
    advice =
        "install nvidia-cublas-cu12 and nvidia-cuda-nvrtc-cu12, since the "
        "driver is too old for CUDA 13";
  } else {
    files.insert(files.begin(), "lib" + name + ".so.13");
    in_wheels.insert(in_wheels.begin(), "nvidia/cu13/lib/" + files[0]);
  }
  const std::string toolkit = environment_value("CUDA_HOME");
  for (const std::string& folder :
       {std::string(),
        (toolkit.empty() ? "/usr/local/cuda" : toolkit) + "/lib64/"}) {
    for (const std::string& file : files) {
      if (dlopen((folder + file).c_str(), RTLD_LAZY) != nullptr)
        return folder + file;
    }
  }
  for (const std::string& file : in_wheels) {
    try {
      return find_in_extra(file, "cuda");
    } catch (const Unavailable&) {
      continue;
    }
  }
  throw Unavailable(
      "the cuda engine needs {}; set CUDA_HOME to a toolkit, or {}",
      join(files, " or "), advice);
}

Path compile_cuda_kernels(const std::string& architecture) {
  const Path source = package_folder() / "cuda" / "kernels.cu";
  const std::string key =
      key_of({architecture, source, find_cuda_library("nvrtc")});
  const CacheEntry entry(jit_folder() / ("cuda-sm_" + architecture + "-" + key),
                         "kernels.cubin", key);
  entry.ensure([&](const Path& scratch) {
    require_jit("the cuda engine");
    write_file(scratch / "kernels.cubin", compile(source, architecture));
    return std::vector<Path>{source, source.parent_path() / "parameters.h"};
  });
  return entry.product();
}

}  // namespace optape
