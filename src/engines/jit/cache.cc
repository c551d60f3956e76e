#include "engines/jit/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/error.h"
#include "engines/jit/settings.h"
#include "tape/hash.h"

namespace optape {
namespace {

namespace fs = std::filesystem;

std::string hash_of(std::string_view text) {
  const ContentHash hash = content_hash(bytes_of(text));
  return fmt::format("{:016x}{:016x}", hash.high, hash.low);
}

// The system lifts the lock when its holder dies.
class EntryLock {
 public:
  explicit EntryLock(const Path& folder) {
    std::error_code error;
    fs::create_directories(folder.parent_path(), error);
    const std::string path = folder.string() + ".lock";
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) {
      throw Error(
          "cannot build in {}: {}; OPTAPE_WORKSPACE_BASE and OPTAPE_AOT_DIR "
          "choose other places",
          folder.parent_path().string(),
          error ? error.message() : system_message(errno));
    }
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  EntryLock(const EntryLock&) = delete;
  EntryLock& operator=(const EntryLock&) = delete;
  ~EntryLock() { close(descriptor_); }

 private:
  int descriptor_;
};

}  // namespace

std::string key_of(const Words& words) {
  return hash_of(shell_command(words)).substr(0, 16);
}

std::string identity_of(const Path& file) {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return file;
  return fmt::format("{} {} {}.{}", file.string(), status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

CacheEntry::CacheEntry(Path folder, const std::string& file_name,
                       std::string key, Path base)
    : folder_(std::move(folder)),
      product_(folder_ / file_name),
      key_(std::move(key)),
      base_(std::move(base)) {}

bool CacheEntry::is_current() const {
  try {
    const Json meta = Json::parse(read_file(folder_ / "meta.json"));
    if (meta.at("key") != key_ || meta.at("size") != fs::file_size(product_))
      return false;
    for (const Json& input : meta.at("inputs")) {
      if (input.at(1) !=
          hash_of(read_file(base_ / input.at(0).get<std::string>())))
        return false;
    }
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void CacheEntry::ensure(const Build& build) const {
  if (is_current()) return;
  const EntryLock lock(folder_);
  if (is_current()) return;
  fs::create_directories(folder_);
  // The compilers of an interrupted build may still be writing to its folder.
  for (const auto& entry : fs::directory_iterator(folder_)) {
    std::error_code ignored;
    if (entry.is_directory()) fs::remove_all(entry.path(), ignored);
  }
  const ScratchFolder scratch(folder_);
  const auto start = fs::file_time_type::clock::now();
  Json inputs = Json::array();
  for (const Path& input : build(scratch.path())) {
    const std::string hash = hash_of(read_file(input));
    // What was saved during the build may not be what the compiler read.
    const auto saved = fs::last_write_time(input);
    const bool is_unsure =
        saved >= start && saved <= fs::file_time_type::clock::now();
    const bool is_inside =
        !base_.empty() && input.string().starts_with((base_ / "").string());
    inputs.push_back(
        {(is_inside ? input.lexically_relative(base_) : input).string(),
         is_unsure ? "" : hash});
  }
  const Path made = scratch.path() / product_.filename();
  write_file(
      scratch.path() / "meta.json",
      dump({{"key", key_}, {"size", fs::file_size(made)}, {"inputs", inputs}}));
  fs::remove(folder_ / "meta.json");
  fs::rename(made, product_);
  fs::rename(scratch.path() / "meta.json", folder_ / "meta.json");
}

int64_t clear_jit_cache() {
  std::vector<Path> folders;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(jit_folder(), absent)) {
    if (entry.is_directory()) folders.push_back(entry.path());
  }
  for (const Path& folder : folders) {
    const EntryLock lock(folder);
    fs::remove_all(folder);
  }
  return std::ssize(folders);
}

}  // namespace optape
