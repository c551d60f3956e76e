#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace optape {

struct CompileId {
  std::optional<int64_t> autograd;
  std::optional<int64_t> frame;    // Numbers a code object,
  std::optional<int64_t> compile;  // its recompiles,
  std::optional<int64_t> attempt;  // and the restarts of each.

  bool is_known() const { return autograd || frame || compile; }
  // tlparse's spellings: "-_2_1_0", and "[2/1]" or "[2/1_1]".
  std::string directory() const;
  std::string shown() const;
  // PyTorch's, for all attempts: "2/1", "!0" or "!0/1/0".
  std::string spelled() const;
};

}  // namespace optape
