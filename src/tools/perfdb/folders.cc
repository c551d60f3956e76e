#include "tools/perfdb/folders.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "engines/cuda/cuda_engine.h"
#include "jobs/diagnosis.h"

namespace optape {
namespace {

// Alphanumeric groups, joined by one of ._+-
std::string version_glob(std::string version, const std::string& name) {
  if (version.empty()) return "*";
  if (version.starts_with(name)) version.erase(0, name.size());
  if (name == "vllm" && version.starts_with('v')) version.erase(0, 1);
  if (name == "torch") version = split_once(version, '+').first;
  const auto is_part = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("._+-").find(static_cast<char>(letter)) !=
               std::string_view::npos;
  };
  if (version.empty() || !std::ranges::all_of(version, is_part) ||
      version.find("..") != std::string::npos)
    throw UsageError("--{}-version {}: that is no version", name, version);
  return version;
}

std::string cpu_model() {
  for (const std::string& line :
       split(exists(Path("/proc/cpuinfo")) ? read_file("/proc/cpuinfo") : "",
             '\n')) {
    if (line.starts_with("model name") || line.starts_with("CPU part"))
      return std::string(trim(split_once(line, ':').second));
  }
  return "unknown";
}

std::string accelerator_name(std::string device) {
  if (device.find(':') == std::string::npos) device += ":0";
  const Json config = describe_installation();
  for (const Json& found : config["devices"]) {
    if (found["device"] == device) return found["name"];
  }
  throw Unavailable("PyTorch finds no device {}", device);
}

// msmodeling's scripts use the database within their own checkout.
Path default_root() {
  constexpr const char* kWithinCheckout =
      "tensor_cast/performance_model/profiling_database/data";
  for (Path folder = std::filesystem::current_path();;
       folder = folder.parent_path()) {
    std::error_code unreadable;
    if (is_directory(folder / kWithinCheckout, unreadable))
      return proximate(folder / kWithinCheckout);
    if (!folder.has_relative_path()) return "";
  }
}

Path folder_of(const Path& database) {
  const Path path = canonical(database);
  return is_directory(path) ? path : path.parent_path();
}

}  // namespace

Path DatabasePlace::find() const {
  const Path parent = (root.empty() ? default_root() : Path(root)) /
                      (device.empty() ? "ATLAS_800_A3_752T_128G_DIE" : device) /
                      "vllm_ascend";
  const bool is_whole = torch.empty() && cann.empty() &&
                        fnmatch("vllm?*_torch?*_cann?*", vllm.c_str(), 0) == 0;
  const std::string glob = is_whole ? vllm
                                    : fmt::format("vllm{}_torch{}_cann{}",
                                                  version_glob(vllm, "vllm"),
                                                  version_glob(torch, "torch"),
                                                  version_glob(cann, "cann"));
  if (!is_directory(parent))
    throw Error("{} is no folder; check --device, and {}", parent.string(),
                root.empty() ? "run this within msmodeling's checkout, or give "
                               "--database-root or --database-path"
                             : "--database-root");
  Words all;
  Words matching;
  for (const auto& entry : std::filesystem::directory_iterator(parent)) {
    all.push_back(entry.path().filename());
    if (fnmatch(glob.c_str(), all.back().c_str(), 0) == 0)
      matching.push_back(all.back());
  }
  if (matching.size() == 1) return parent / matching[0];
  std::ranges::sort(all);
  throw Error("{} matches {} in {}; give the versions of one of {}", glob,
              counted(std::ssize(matching), "folder"), parent.string(),
              join(all, ", "));
}

std::string host_description() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return fmt::format("{} ({})", name.data(), cpu_model());
}

std::string device_folder(const std::string& engine) {
  const auto [kind, device] = split_once(engine, ':');
  const bool is_cpu = device.empty() || device.starts_with("cpu");
  const std::string words = (kind == "torch" ? "torch " : "optape ") +
                            (kind == "cuda" ? cuda_device_name(engine)
                             : is_cpu       ? "cpu " + cpu_model()
                                            : accelerator_name(device));
  std::string name;
  for (const unsigned char letter : words) {
    if (std::isalnum(letter) != 0)
      name += static_cast<char>(std::toupper(letter));
    if (std::isalnum(letter) == 0 && !name.ends_with('_')) name += '_';
  }
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

std::string measured_on(const std::string& engine) {
  return "it was measured on " + device_folder(engine);
}

void require_own_folder(const Path& database, const std::string& engine,
                        const std::string& stated) {
  const std::string own = device_folder(engine);
  // The nearest one counts, where a database lies within another's folder.
  Path folder = folder_of(database);
  while (folder.has_relative_path() && folder.filename() != own &&
         folder.filename() != "vllm_ascend")
    folder = folder.parent_path();
  const std::string owner =
      (folder.filename() == own ? folder : folder.parent_path()).filename();
  if (owner == own ||
      (engine.starts_with("torch:npu") && !stated.empty() && owner == stated))
    return;
  throw UsageError(
      "--write: {} is not in {}, the folder of what {} measures here; use -o "
      "for a copy{}",
      database.string(), own, engine,
      engine.starts_with("torch:npu")
          ? ", or name its device with --device if the NPU is one"
          : "");
}

Path folder_of_copy(const Path& database, const Path& output,
                    const std::string& engine) {
  const Path folder = folder_of(database);
  Path target =
      output / device_folder(engine) / "vllm_ascend" / folder.filename();
  const Path within =
      weakly_canonical(absolute(target)).lexically_relative(folder);
  if (is_directory(database) && !within.empty() && *within.begin() != "..")
    throw UsageError(
        "-o {}: the copy would be, or lie within, the database; choose another "
        "folder, or --write",
        output.string());
  return target;
}

}  // namespace optape
