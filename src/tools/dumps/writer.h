#pragma once

#include <chrono>
#include <map>

#include "core/call.h"
#include "core/file.h"

namespace optape {

// Adds calls to a root of level-10 dumps, with safetensors files.
class DumpWriter {
 public:
  // The records say that they lie in `final_root`, of which `root` may be a
  // draft.
  DumpWriter(Path root, Path final_root);

  // The call is loaded, and has no regions. `copy_of` is its id on the root's
  // own tape, if it is there. Throws Unsupported for a type that safetensors
  // lacks.
  void write(const Call& call, const std::string& copy_of = {});

 private:
  void restate_context(const Call& call);
  void write_folder(const Call& call, const std::string& copy_of);
  std::string next_stamp();

  Path root_;
  Path final_root_;
  std::chrono::system_clock::time_point time_;
  std::map<std::pair<int64_t, std::string>, int64_t> sequences_;
  // Of the last constructor and plan that were written, by object.
  std::map<std::tuple<int64_t, int64_t, std::string>, uint64_t> digests_;
};

}  // namespace optape
