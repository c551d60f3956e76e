#pragma once

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/file.h"

// One folder of a level-10 dump, as MATE, FlashInfer, SGLang and `optape
// export` write it. docs/dumps.md has the layout.

namespace optape {

inline constexpr const char* kDumpMetadata = "metadata.jsonl";
inline constexpr const char* kSglangMetadata = "metadata.json";
inline constexpr const char* kDumpSession = "session.jsonl";

// NOLINTNEXTLINE(bugprone-exception-escape): moving a Json does not throw.
struct DumpRecord {
  std::string id;
  Path folder;
  Json json = {};           // The last whole line; null if there is none.
  std::string damage = {};  // What is wrong with the file of those lines.

  static DumpRecord read(std::string id, Path folder);

  Path metadata_file() const;
  // Empty where the key is missing or no string.
  std::string text(const char* key) const;
  // Without any context. Throws Error for what cannot be read.
  Call call() const;
  // Whether arg_0 is an object, rather than a tensor that has a method so
  // named.
  bool has_receiver() const;
  // Whether the outputs were written, and the line that says so was not.
  bool has_unannounced_outputs() const;
  // The tensor files that `call` reads.
  std::vector<Path> tensor_files() const;
};

// A record of SGLang's, as FlashInfer would have written it. Throws Error.
Json from_sglang_record(const Json& record);

// The calls of a root in the order in which they were made, each followed by
// its graph snapshots; or those of one call's folder.
std::vector<DumpRecord> read_dump_records(const Path& folder);

}  // namespace optape
