#pragma once

#include "tape/device_reader.h"
#include "tape/known_inputs.h"
#include "tape/layout.h"

namespace optape {

// The tensors of one record: measured first, then cut and hashed. All of this
// happens outside the recorder's lock.
class Payload {
 public:
  // What the cache of known inputs does with the large tensors.
  enum class Use : uint8_t { kIgnore, kForget, kLearn, kAssumeUnchanged };

  Payload(KnownInputs& known_inputs, Use use)
      : known_inputs_(known_inputs), use_(use) {}

  void measure(const TensorValue& tensor);
  int64_t largest() const { return largest_; }
  int64_t total() const { return total_; }

  // Call it before `store`. Returns why a tensor on a device could not be read,
  // or nothing.
  std::string read_devices(DeviceReader& reader);

  // Takes the tensors in the order in which they were measured.
  StoreElements store();
  const std::vector<Chunk>& chunks() const { return chunks_; }
  // Those of the chunks whose hash has not been checked.
  const std::vector<Chunk>& unverified() const { return unverified_; }
  // The first chunk of each tensor that has not been read, and need not be.
  const std::vector<Chunk>& assumed() const { return assumed_; }
  // A hash of each tensor that was stored.
  std::vector<uint64_t> digests() const;
  // Whether the hook had already left out a tensor for its size.
  bool lacks_oversized_tensor() const { return lacks_oversized_tensor_; }

 private:
  struct Part {
    StoredLayout layout;
    ChunkGrid grid = {};
    const void* handle = nullptr;  // Of a tensor on a device.
    const std::byte* elements = nullptr;
    Tensor gathered = {};
    ChunkList hashes = {};
  };

  const ChunkList& add(const TensorValue& tensor);

  KnownInputs& known_inputs_;
  Use use_;
  int64_t largest_ = 0;
  int64_t total_ = 0;
  bool lacks_oversized_tensor_ = false;
  std::vector<Part> parts_;
  size_t added_ = 0;
  std::vector<Chunk> chunks_;
  std::vector<Chunk> unverified_;
  std::vector<Chunk> assumed_;
};

}  // namespace optape
