#pragma once

#include <vector>

#include "sources/source.h"
#include "verify/collectives.h"

namespace optape {

// In place of the number of a write, an entry or a module call.
inline constexpr int64_t kNothing = -1;

// What can be known of a computing call without reading a tensor.
struct Entry {
  int64_t index = 0;  // In its source.
  int64_t step = 0;
  int64_t elements = 0;
  double work = 0;
  Numerics numerics;
  // Hashes. `kind` is of the operator's family, shapes and module, and `form`
  // of the shapes alone. `inputs` and `whole` are 0 where the source has no
  // digests, and `module` outside all modules.
  uint64_t kind = 0;
  uint64_t form = 0;
  uint64_t inputs = 0;
  uint64_t whole = 0;
  uint64_t module = 0;
  bool is_copy = false;  // It changes at most a type, a layout or a device.
  bool is_elementwise = false;
  bool is_product = false;
  bool reads_codes =
      false;  // It has a matrix of a type that quantised data has.
  bool is_backward = false;
  bool is_in_background = false;  // Another thread than the main one made it.
  // An autograd.Function's backward, whose own calls are listed after it.
  bool is_envelope = false;
  int64_t module_call = kNothing;  // The innermost that was running.
  // The buffers that got new content from it, or from allocations before it.
  std::vector<uint64_t> renewed;
  // For each tensor among its arguments, the last write to that buffer.
  Shape reads;
  int64_t first_write = 0;
  int64_t write_count = 0;
};

// A tensor that was seen in a buffer. These tell which call made what.
struct Write {
  bool is_mark = false;  // It was seen at a boundary, and no call's output.
  bool is_read = false;
  bool is_integral = false;
  int64_t owner = 0;  // An entry, or a boundary of the source.
  int64_t leaf = 0;   // Among the owner's outputs or tensors.
  // The write before it, if the rest of the buffer still holds that.
  int64_t previous = kNothing;
  int64_t time = 0;    // How many entries came before it.
  uint64_t shape = 0;  // Hashes. The layout includes the shape.
  uint64_t layout = 0;
  uint64_t digest = 0;
  int64_t buffer_bytes = INT64_MAX;  // Known where a call made the buffer.
};

struct Mark {
  Boundary::Kind kind;
  std::string name;
  int64_t write;
};

struct ModuleCall {
  std::string path;
  int64_t parent = kNothing;
  int64_t end = 0;  // The module calls within it lie before this one.
  std::vector<Mark> marks = {};
};

// The calls of one process.
struct Outline {
  const Source* source = nullptr;
  std::shared_ptr<const Collectives> collectives;
  std::optional<int64_t> rank;
  std::vector<Entry> entries;
  std::vector<Write> writes;
  std::vector<ModuleCall> module_calls;
  bool has_collectives = false;

  Call call(int64_t entry) const;
  // With its elements unread. Throws DamagedData.
  TensorValue tensor(int64_t write) const;
  // The first write at or before this one that is no mark.
  int64_t unmarked(int64_t write) const;
};

// By rank, and within a rank as the processes began. One that computed
// nothing has no entries.
std::vector<Outline> outlines_of(const Source& source);

// The same for the names that one operator has on different devices.
std::string family_of(const std::string& op);

// Without what wrappers such as DDP add to a module's path.
std::string plain_module(const std::string& path);

// One past a tensor's last element, in its buffer.
int64_t end_of(const TensorValue& tensor);

// The tensors among a call's arguments, in the order of Entry::reads.
Arguments tensors_read_by(const Call& call);

}  // namespace optape
