#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "core/tensor.h"
#include "tape/hash.h"

namespace optape {

// Keeps tensors that were read lately: a call's output is the next call's
// input, and weights recur at every step. Thread-safe. Cached elements are
// shared, so nobody may write to a tensor that came from a tape.
class ElementCache {
 public:
  // Undefined on a miss.
  Tensor find(const ContentHash& key);
  void insert(const ContentHash& key, const Tensor& elements);

 private:
  struct Entry {
    ContentHash key;
    Tensor elements;
  };
  // Small tensors are mostly activations, which are many and soon dead. Their
  // own pool keeps them from pushing the weights out.
  struct Pool {
    int64_t capacity;
    int64_t size = 0;
    std::list<Entry> entries = {};  // Latest first.
  };
  Pool& pool_for(const Tensor& elements);

  std::mutex mutex_;
  Pool small_{int64_t{8} << 20};
  Pool large_{int64_t{256} << 20};
  std::unordered_map<ContentHash, std::list<Entry>::iterator,
                     ContentHash::Hasher>
      index_;
};

}  // namespace optape
