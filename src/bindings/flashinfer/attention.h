#pragma once

#include "bindings/functions.h"
#include "ops/sequences.h"

// What FlashInfer's attention functions share. Queries are [tokens, heads,
// width]. Keys are the same under the layout NHD, and have heads first under
// HND. The log-sum-exp is [tokens, heads], to base 2.

namespace optape::flashinfer {

// `where` is the prefix of the arguments that hold the options.
AttentionOptions options_of(const Lowering& call, const std::string& where,
                            const Tensor& q);

bool has_heads_first(const Lowering& call, const std::string& name,
                     const std::string& otherwise = "NHD");
// With the heads before the tokens.
Tensor by_head(const Tensor& keys, bool has_heads_first);

struct PagedCache {
  Tensor keys;  // Both are [pages, heads, page size, width].
  Tensor values;
};
PagedCache paged_cache(const Lowering& call, const std::string& name,
                       bool has_heads_first);

// What becomes of attention's result before it is returned.
struct Epilogue {
  std::optional<DType> dtype = std::nullopt;
  double scale = 1;
  std::string sinks = "sinks";  // The argument that may hold them.
  bool has_natural_logarithm = false;
};
// From [heads, tokens, ...] to what a call with these queries returns.
Estimates outputs_of(const Lowering& call, Attended result, const Tensor& q,
                     const Epilogue& epilogue);

}  // namespace optape::flashinfer
