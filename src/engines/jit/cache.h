#pragma once

#include <functional>
#include <optional>

#include "core/file.h"
#include "core/text.h"

namespace optape {

// A hash of words, fit for a file name.
std::string key_of(const Words& words);
// Changes when a program or library is replaced, and costs one stat.
std::string identity_of(const Path& file);

// A folder with one built file, and a meta.json that holds the key of its
// recipe and a hash of each file that was read to make it. That record lands
// last, so an interrupted build leaves no entry.
class CacheEntry {
 public:
  // Files under `base` are recorded relative to it, so that it may move.
  CacheEntry(Path folder, const std::string& file_name, std::string key,
             Path base = {});

  const Path& folder() const { return folder_; }
  const Path& product() const { return product_; }

  bool is_current() const;

  // Writes the product, under its file name, into the empty folder that it is
  // given, and returns the files that it read.
  using Build = std::function<std::vector<Path>(const Path& scratch)>;
  // Builds unless the entry is current. Other processes wait for it.
  void ensure(const Build& build) const;

 private:
  Path folder_;
  Path product_;
  std::string key_;
  Path base_;
};

// Removes every cached build, and returns how many there were.
int64_t clear_jit_cache();

}  // namespace optape
