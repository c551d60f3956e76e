#include "tape/payload.h"

#include <algorithm>

namespace optape {

void Payload::measure(const TensorValue& tensor) {
  lacks_oversized_tensor_ |= tensor.absent.ends_with("--max-tensor-size");
  if (!tensor.absent.empty()) return;
  if (parts_.empty()) parts_.reserve(4);
  Part& part = parts_.emplace_back(Part{StoredLayout(tensor)});
  part.size = part.layout.element_count() * size_of(tensor.dtype);
  largest_ = std::max(largest_, part.size);
  total_ += part.size;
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
  part.elements = tensor.data.data();
  if (!part.layout.is_order_of(tensor.data)) {
    part.gathered = part.layout.gather(tensor.data);
    part.elements = part.gathered.data();
  }
  // An in-place result is listed again as a write.
  for (const Part& earlier : std::span(parts_).first(added_ - 1)) {
    if (earlier.elements == part.elements && earlier.size == part.size &&
        !earlier.hashes.empty())
      return part.hashes = earlier.hashes;
  }
  const Bytes elements(part.elements, part.size);
  const bool is_large = elements.size() >= KnownInputs::kFewestBytes &&
                        !part.gathered.defined() && !tensor.is_copy;
  if (is_large && use_ == Use::kAssumeUnchanged)
    part.hashes = known_inputs_.expected_hashes(tensor, elements);
  const bool is_unverified = !part.hashes.empty();
  part.hashes.reserve(1 + (part.size >> 16));
  size_t count = 0;
  part.layout.cut(part.elements, size_of(tensor.dtype), [&](Bytes bytes) {
    if (!is_unverified) part.hashes.push_back(content_hash(bytes));
    chunks_.push_back({part.hashes.at(count++), bytes});
    if (is_unverified) unverified_.push_back(chunks_.back());
  });
  if (is_large && use_ == Use::kForget)
    known_inputs_.forget(elements);
  else if (is_large && !is_unverified && use_ != Use::kIgnore)
    known_inputs_.learn(tensor, elements, part.hashes);
  return part.hashes;
}

}  // namespace optape
