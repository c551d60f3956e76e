#include "tape/device_reader.h"

#include <array>
#include <cstring>
#include <utility>

#include "core/error.h"

namespace optape {

const std::byte* DeviceReader::copy(const void* handle,
                                    const Shape& ranges) const {
  const void* bytes =
      functions_.copy == nullptr
          ? nullptr
          : functions_.copy(handle, ranges.data(), std::ssize(ranges) / 2);
  if (bytes == nullptr)
    throw Unavailable("a tensor could not be copied from its device");
  return static_cast<const std::byte*>(bytes);
}

Tensor DeviceReader::copy_small(const void* handle, int64_t size) const {
  Tensor bytes = Tensor::empty(DType::kU8, {size});
  if (size > 0) std::memcpy(bytes.data(), copy(handle, {0, size}), size);
  return bytes;
}

void DeviceReader::recognise(std::vector<Piece>& pieces) {
  std::vector<Chunk> chunks;
  chunks.reserve(pieces.size());
  std::unique_lock lock(mutex_);
  for (Piece& piece : pieces) {
    for (const Hashes* hashes : {&older_, &recent_}) {
      const auto found = hashes->find(piece.fingerprint);
      if (found != hashes->end()) piece.hash = found->second;
    }
    chunks.push_back({piece.hash, {}});
  }
  lock.unlock();
  const std::vector<bool> is_on_file = store_(chunks);
  for (size_t i = 0; i < pieces.size(); ++i)
    pieces[i].is_on_file = is_on_file[i];
}

void DeviceReader::store_batch(const void* handle,
                               const std::vector<Piece*>& batch) {
  Shape ranges;
  for (const Piece* piece : batch) {
    if (!ranges.empty() && ranges.end()[-2] + ranges.back() == piece->offset) {
      ranges.back() += piece->size;
    } else {
      ranges.insert(ranges.end(), {piece->offset, piece->size});
    }
  }
  const std::byte* next = copy(handle, ranges);
  std::vector<Chunk> chunks;
  for (Piece* piece : batch) {
    const Bytes bytes(next, piece->size);
    piece->hash = content_hash(bytes);
    chunks.push_back({piece->hash, bytes});
    next += piece->size;
  }
  store_(chunks);
}

void DeviceReader::remember(const std::vector<Piece>& pieces) {
  // Enough for 128 GiB of weights.
  constexpr size_t kMostRecent = 1 << 21;
  const std::lock_guard lock(mutex_);
  if (recent_.size() >= kMostRecent) older_ = std::exchange(recent_, {});
  for (const Piece& piece : pieces) recent_[piece.fingerprint] = piece.hash;
}

ChunkList DeviceReader::store(const void* handle, const ChunkGrid& grid) {
  const auto* fingerprints =
      functions_.fingerprints == nullptr
          ? nullptr
          : static_cast<const ContentHash*>(
                functions_.fingerprints(handle, grid.period, grid.chunk_size));
  std::vector<Piece> pieces;
  grid.for_each([&](int64_t offset, int64_t size) {
    Piece& piece = pieces.emplace_back(Piece{offset, size});
    if (fingerprints == nullptr) return;
    // Zeros add nothing to a fingerprint, so it does not tell the size.
    const ContentHash& own = fingerprints[pieces.size() - 1];
    const std::array<uint64_t, 3> words = {own.low, own.high,
                                           static_cast<uint64_t>(size)};
    piece.fingerprint = content_hash(std::as_bytes(std::span(words)));
  });
  // A device that cannot compute fingerprints has all its chunks copied.
  if (fingerprints != nullptr) recognise(pieces);
  std::vector<Piece*> batch;
  int64_t batch_bytes = 0;
  for (Piece& piece : pieces) {
    if (piece.is_on_file) continue;
    if (batch_bytes + piece.size > kBatchBytes) {
      store_batch(handle, std::exchange(batch, {}));
      batch_bytes = 0;
    }
    batch.push_back(&piece);
    batch_bytes += piece.size;
  }
  if (!batch.empty()) store_batch(handle, batch);
  if (fingerprints != nullptr) remember(pieces);
  ChunkList hashes;
  hashes.reserve(pieces.size());
  for (const Piece& piece : pieces) hashes.push_back(piece.hash);
  return hashes;
}

}  // namespace optape
