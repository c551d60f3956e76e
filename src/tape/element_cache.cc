#include "tape/element_cache.h"

namespace optape {
namespace {

int64_t footprint(const Tensor& elements) {
  constexpr int64_t kBookkeeping = 512;
  return elements.byte_count() + kBookkeeping;
}

}  // namespace

ElementCache::Pool& ElementCache::pool_for(const Tensor& elements) {
  return elements.byte_count() < (512 << 10) ? small_ : large_;
}

Tensor ElementCache::find(const ContentHash& key) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return {};
  std::list<Entry>& entries = pool_for(found->second->elements).entries;
  entries.splice(entries.begin(), entries, found->second);
  return found->second->elements;
}

void ElementCache::insert(const ContentHash& key, const Tensor& elements) {
  const std::lock_guard lock(mutex_);
  Pool& pool = pool_for(elements);
  if (footprint(elements) > pool.capacity || index_.contains(key)) return;
  pool.entries.push_front({key, elements});
  index_[key] = pool.entries.begin();
  pool.size += footprint(elements);
  while (pool.size > pool.capacity) {
    pool.size -= footprint(pool.entries.back().elements);
    index_.erase(pool.entries.back().key);
    pool.entries.pop_back();
  }
}

}  // namespace optape
