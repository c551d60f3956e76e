#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/boundary.h"
#include "core/call.h"
#include "core/error.h"
#include "core/file.h"
#include "core/result.h"

namespace optape {

// An ordered collection of calls. Every method is thread-safe.
class Source {
 public:
  virtual ~Source() = default;

  virtual int64_t size() const = 0;

  // Cheap: tensors are read by `load`, which works while the source lives.
  // Damage gives a call in the state kDamaged, never an exception.
  virtual Call call(int64_t index) const = 0;

  // The index of the call with this id.
  virtual std::optional<int64_t> find(std::string_view id) const = 0;

  virtual std::vector<Notice> notices() const = 0;

  virtual Dropped dropped() const { return {}; }

  // The boundaries of module calls, in the order of the calls. Their tensors
  // are read as those of calls are. A damaged one is nothing.
  virtual int64_t boundary_count() const { return 0; }
  virtual std::optional<Boundary> boundary(int64_t /*index*/) const {
    return std::nullopt;
  }
};

// The path is there, and is no kind of source.
class NoCalls : public Error {
  using Error::Error;
};

class PackContents;

// A kind of source that a tool adds. Either function may be null.
struct SourceFormat {
  // Returns a source if the path is of this kind, and else `found`, which is
  // what was found there so far.
  std::unique_ptr<Source> (*open)(const Path& path,
                                  std::unique_ptr<Source> found) = nullptr;
  // Adds the files that the tool would read.
  void (*pack)(PackContents& contents) = nullptr;
};

// In the order in which they are tried.
std::vector<SourceFormat>& source_formats();

// Tells what kind of source a path is, and opens it.
std::unique_ptr<Source> open_source(const Path& path);

}  // namespace optape
