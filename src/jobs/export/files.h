#pragma once

#include "core/call.h"
#include "core/text.h"
#include "tape/recorder.h"

// Loaded calls in files that hold their tensors.

namespace optape {

class TapeExport {
 public:
  // Makes the tape.
  explicit TapeExport(const Path& folder);
  // Throws Error if it could not be written. An unfinished call ends a stream.
  void add(const Call& call);
  // Ends the last stream, after which the folder may be moved.
  void close() { recorder_.reset(); }

 private:
  Path folder_;
  std::unique_ptr<Recorder> recorder_;
};

// Makes a tape of one call, in the place of any tape that the folder holds.
void export_call(const Call& call, const Path& folder);

// Letters, digits and underscores, and none of `taken`, to which it is added.
std::string plain_name(std::string_view name, Words& taken);

// Inputs go by their names, and outputs as result or NAME_after.
void export_safetensors(const Call& call, const Path& file);
// The same in a folder, with call.json.
void export_npy(const Call& call, const Path& folder);
void write_npy(const Tensor& tensor, const Path& file);

}  // namespace optape
