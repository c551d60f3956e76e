#include "tape/payload.h"

#include <algorithm>

#include "core/error.h"

namespace optape {

void Payload::measure(const TensorValue& tensor) {
  lacks_oversized_tensor_ |= tensor.absent.ends_with("--max-tensor-size");
  if (!tensor.absent.empty()) return;
  if (parts_.empty()) parts_.reserve(4);
  Part& part = parts_.emplace_back(Part{StoredLayout(tensor)});
  part.grid = part.layout.grid(size_of(tensor.dtype));
  if (tensor.is_on_device) part.handle = tensor.data.data();
  largest_ = std::max(largest_, part.grid.total);
  total_ += part.grid.total;
}

std::string Payload::read_devices(DeviceReader& reader) {
  try {
    for (auto part = parts_.begin(); part != parts_.end(); ++part) {
      if (part->handle == nullptr) continue;
      // An in-place result is listed again as a write.
      const auto twin =
          std::ranges::find(parts_.begin(), part, part->handle, &Part::handle);
      if (twin != part) {
        *part = *twin;
      } else if (part->grid.total <= DeviceReader::kSmallBytes) {
        part->gathered = reader.copy_small(part->handle, part->grid.total);
      } else {
        part->hashes = reader.store(part->handle, part->grid);
      }
    }
  } catch (const Unavailable& error) {
    return error.what();
  }
  return {};
}

StoreElements Payload::store() {
  return [this](const TensorValue& tensor) -> const ChunkList& {
    return add(tensor);
  };
}

std::vector<uint64_t> Payload::digests() const {
  std::vector<uint64_t> digests;
  digests.reserve(added_);
  for (const Part& part : std::span(parts_).first(added_))
    digests.push_back(checksum(std::as_bytes(std::span(part.hashes)), 0));
  return digests;
}

const ChunkList& Payload::add(const TensorValue& tensor) {
  if (added_ == 0) chunks_.reserve(2 * parts_.size() + (total_ >> 16));
  Part& part = parts_.at(added_++);
  if (!part.hashes.empty()) {
    for (const ContentHash& hash : part.hashes) chunks_.push_back({hash, {}});
    return part.hashes;
  }
  if (!tensor.is_on_device && !part.layout.is_order_of(tensor.data))
    part.gathered = part.layout.gather(tensor.data);
  part.elements =
      (part.gathered.defined() ? part.gathered : tensor.data).data();
  // An in-place result is listed again as a write.
  for (const Part& earlier : std::span(parts_).first(added_ - 1)) {
    if (earlier.elements == part.elements &&
        earlier.grid.total == part.grid.total && !earlier.hashes.empty())
      return part.hashes = earlier.hashes;
  }
  const KnownInputs::Input input{part.elements, part.grid, tensor.storage};
  const bool is_large = part.grid.total >= KnownInputs::kFewestBytes &&
                        !part.gathered.defined() && !tensor.is_copy;
  KnownInputs::Expected expected;
  if (is_large && use_ == Use::kAssumeUnchanged)
    expected = known_inputs_.expected(input);
  const bool is_read = expected.hashes.empty();
  part.hashes = std::move(expected.hashes);
  part.hashes.reserve(1 + (part.grid.total >> 16));
  size_t count = 0;
  part.grid.for_each([&](int64_t offset, int64_t size) {
    const Bytes bytes(part.elements + offset, size);
    if (is_read) part.hashes.push_back(content_hash(bytes));
    // A chunk without bytes is never written: it is on file, or it is missed.
    chunks_.push_back({part.hashes.at(count++), is_read ? bytes : Bytes()});
    if (is_read) return;
    if (expected.needs_check) {
      unverified_.push_back({chunks_.back().hash, bytes});
    } else if (offset == 0) {
      assumed_.push_back({chunks_.back().hash, bytes});
    }
  });
  if (is_large && use_ == Use::kForget)
    known_inputs_.forget(part.elements);
  else if (is_large && is_read && use_ != Use::kIgnore)
    known_inputs_.learn(input, part.hashes);
  return part.hashes;
}

}  // namespace optape
