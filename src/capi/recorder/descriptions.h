#pragma once

#include <unordered_map>

#include "core/call_json.h"
#include "tape/hash.h"

namespace optape {

// A program repeats a few descriptions endlessly, so each thread keeps them
// parsed.
template <typename Parsed>
Parsed& parsed(std::string_view text) {
  constexpr size_t kMostKept = 4096;
  thread_local std::unordered_map<ContentHash, Parsed, ContentHash::Hasher>
      kept;
  if (kept.size() >= kMostKept) kept.clear();
  return kept.try_emplace(content_hash(bytes_of(text)), text).first->second;
}

struct ParsedCall {
  explicit ParsedCall(std::string_view text)
      : call(parse_call(text)), tensors(buffered_tensors(call.arguments)) {}
  Call call;
  std::vector<TensorValue*> tensors;
};

struct ParsedOutcome {
  explicit ParsedOutcome(std::string_view text)
      : outcome(parse_outcome(text)), tensors(buffered_tensors(outcome)) {}
  Outcome outcome;
  std::vector<TensorValue*> tensors;
};

inline void mark_if_unbacked(TensorValue& tensor) {
  if (tensor.absent.empty() && !tensor.is_copy && tensor.storage == 0 &&
      tensor.data.numel() != 0) {
    tensor.absent = "the tensor has no memory";
  }
}

}  // namespace optape
