#include "sources/source.h"

#include "core/error.h"
#include "formats/pack.h"
#include "sources/tape_source.h"
#include "tape/folder.h"

namespace optape {
namespace {

class PackedSource : public Source {
 public:
  explicit PackedSource(const Path& file) : file_(file) {
    unpack(file, scratch_.path());
    try {
      content_ = open_source(scratch_.path());
    } catch (const NoCalls&) {
      throw NoCalls("{} holds no tape, dump or database", file.string());
    }
  }

  int64_t size() const override { return content_->size(); }
  Call call(int64_t index) const override {
    Call found = content_->call(index);
    name_the_pack(found.remark);
    return found;
  }
  std::optional<int64_t> find(std::string_view id) const override {
    return content_->find(id);
  }
  std::vector<Notice> notices() const override {
    std::vector<Notice> all = content_->notices();
    for (Notice& notice : all) name_the_pack(notice.text);
    return all;
  }
  Dropped dropped() const override { return content_->dropped(); }
  int64_t boundary_count() const override { return content_->boundary_count(); }
  std::optional<Boundary> boundary(int64_t index) const override {
    return content_->boundary(index);
  }

 private:
  void name_the_pack(std::string& text) const {
    const std::string folder = scratch_.path();
    if (const size_t at = text.find(folder); at != std::string::npos)
      text.replace(at, folder.size(), file_);
  }

  std::string file_;
  ScratchFolder scratch_;
  std::unique_ptr<Source> content_;
};

}  // namespace

std::vector<SourceFormat>& source_formats() {
  static std::vector<SourceFormat> formats;
  return formats;
}

std::unique_ptr<Source> open_source(const Path& path) {
  std::error_code error;
  if (!exists(status(path, error))) {
    throw Error("cannot open {}: {}", path.string(), error.message());
  }
  if (is_pack(path)) return std::make_unique<PackedSource>(path);
  if (is_tape(path)) return open_tape(path);
  const Path tape = latest_run(path) / "tape";
  std::unique_ptr<Source> found =
      is_directory(symlink_status(tape, error)) ? open_tape(tape) : nullptr;
  for (const SourceFormat& format : source_formats()) {
    if (format.open != nullptr) found = format.open(path, std::move(found));
  }
  if (found) return found;
  throw NoCalls(
      "{} is neither a tape, an output folder of `optape run`, a dump nor a "
      "database: it has no tape folder, no sound file named format, no "
      "metadata.jsonl and no CSV file",
      path.string());
}

}  // namespace optape
