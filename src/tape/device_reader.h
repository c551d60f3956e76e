#pragma once

#include <mutex>
#include <unordered_map>

#include "tape/layout.h"
#include "tape/stream_writer.h"

namespace optape {

// How the hook reads a tensor on a device, which it names by a handle. Offsets
// count its bytes in stored order. Each returns host memory that is valid until
// this thread calls either again, or null if it fails.
struct DeviceFunctions {
  // 16 bytes for each chunk of this grid, computed on the device.
  const void* (*fingerprints)(const void* handle, int64_t period,
                              int64_t chunk_size) = nullptr;
  // The bytes of `count` pairs of an offset and a size, one after another.
  const void* (*copy)(const void* handle, const int64_t* ranges,
                      int64_t count) = nullptr;
};

// Puts a device's tensors on file, and copies only the chunks whose fingerprint
// it has not seen. Thread-safe.
class DeviceReader {
 public:
  // The most that one copy asks for.
  static constexpr int64_t kBatchBytes = 16 << 20;
  // Up to this size, one copy is cheaper than the kernels of a fingerprint.
  static constexpr int64_t kSmallBytes = 16 << 10;

  // Writes the chunks that have bytes, and keeps the others from being dropped.
  // Returns, for each, whether it is on file.
  using Store = std::function<std::vector<bool>(const std::vector<Chunk>&)>;

  DeviceReader(const DeviceFunctions& functions, Store store)
      : functions_(functions), store_(std::move(store)) {}

  const DeviceFunctions& functions() const { return functions_; }

  // Both throw Unavailable if the tensor cannot be copied.
  ChunkList store(const void* handle, const ChunkGrid& grid);
  Tensor copy_small(const void* handle, int64_t size) const;

 private:
  struct Piece {
    int64_t offset;
    int64_t size;
    ContentHash fingerprint = {};
    ContentHash hash = {};
    bool is_on_file = false;
  };

  const std::byte* copy(const void* handle, const Shape& ranges) const;
  void recognise(std::vector<Piece>& pieces);
  void store_batch(const void* handle, const std::vector<Piece*>& batch);
  void remember(const std::vector<Piece>& pieces);

  DeviceFunctions functions_;
  Store store_;
  std::mutex mutex_;
  // By fingerprint. What is not used again is forgotten in two steps.
  using Hashes =
      std::unordered_map<ContentHash, ContentHash, ContentHash::Hasher>;
  Hashes recent_;
  Hashes older_;
};

}  // namespace optape
