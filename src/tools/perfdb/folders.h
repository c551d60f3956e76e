#pragma once

#include "core/file.h"

// ROOT/DEVICE/vllm_ascend/vllmV_torchT_cannC

namespace optape {

struct DatabasePlace {
  std::string root;
  std::string device;  // Empty for the default.
  std::string vllm;
  std::string torch;
  std::string cann;

  // A version that is left out must follow from the folders that are there.
  Path find() const;
};

// "NAME (CPU model)"
std::string host_description();

// The name of the folder for what an engine measures here.
std::string device_folder(const std::string& engine);

// Throws UsageError unless the database lies in the folder of this engine's
// device. `stated` is a device that the user says the NPU is.
void require_own_folder(const Path& database, const std::string& engine,
                        const std::string& stated);

// Where a copy of the database goes, within `output`.
Path folder_of_copy(const Path& database, const Path& output,
                    const std::string& engine);

// The note by which shards tell where they ran.
std::string measured_on(const std::string& engine);

}  // namespace optape
