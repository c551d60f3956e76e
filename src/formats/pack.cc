#include "formats/pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <zstd.h>

#include <algorithm>
#include <exception>
#include <memory>

#include <functional>
#include "core/text.h"
#include "formats/cursor.h"

namespace optape {
namespace {

constexpr std::string_view kZstdMagic = "\x28\xB5\x2F\xFD";
constexpr int64_t kPiece = 1 << 20;

// libarchive reads and writes the tar format. The zstd frame around it is made
// here, because libarchive 3.6 writes none with a checksum.
class Compressor {
 public:
  explicit Compressor(const Path& file) : file_(file, File::Mode::kCreate) {
    ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, 1);
  }

  void write(std::string_view bytes, ZSTD_EndDirective mode = ZSTD_e_continue) {
    ZSTD_inBuffer input{bytes.data(), bytes.size(), 0};
    for (size_t left = 1;
         mode == ZSTD_e_end ? left > 0 : input.pos < input.size;) {
      ZSTD_outBuffer output{buffer_.data(), buffer_.size(), 0};
      left = ZSTD_compressStream2(context_.get(), &output, &input, mode);
      if (ZSTD_isError(left) != 0)
        throw Error("cannot compress: {}", ZSTD_getErrorName(left));
      file_.write(size_, std::string_view(buffer_.data(), output.pos));
      size_ += static_cast<int64_t>(output.pos);
    }
  }

 private:
  File file_;
  int64_t size_ = 0;
  std::string buffer_ = std::string(kPiece, '\0');
  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context_{
      ZSTD_createCCtx(), ZSTD_freeCCtx};
};

class Decompressor {
 public:
  explicit Decompressor(Cursor& cursor) : cursor_(cursor) {}

  // Fewer bytes only at the end of the frame, whose checksum has then held.
  std::string read_some(int64_t size) {
    std::string bytes(size, '\0');
    ZSTD_outBuffer output{bytes.data(), bytes.size(), 0};
    while (output.pos < output.size && !has_ended_) {
      if (input_.pos == input_.size) {
        buffer_ = cursor_.text(std::min(kPiece, cursor_.remaining()));
        input_ = {buffer_.data(), buffer_.size(), 0};
      }
      const size_t before = output.pos;
      const size_t hint =
          ZSTD_decompressStream(context_.get(), &output, &input_);
      if (ZSTD_isError(hint) != 0)
        cursor_.fail("the pack is damaged: {}", ZSTD_getErrorName(hint));
      has_ended_ = hint == 0;
      if (!has_ended_ && input_.size == 0 && output.pos == before)
        cursor_.fail("the pack is cut short");
    }
    bytes.resize(output.pos);
    return bytes;
  }

 private:
  Cursor& cursor_;
  std::string buffer_;
  ZSTD_inBuffer input_{};
  bool has_ended_ = false;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{
      ZSTD_createDCtx(), ZSTD_freeDCtx};
};

// An exception must not pass through libarchive's C code, so its callbacks
// keep theirs here until it has returned.
struct Callback {
  std::function<std::string_view(std::string_view)> transfer;
  std::exception_ptr error = nullptr;

  la_ssize_t call(const void** bytes, size_t size) {
    try {
      const std::string_view moved =
          transfer({static_cast<const char*>(*bytes), size});
      *bytes = moved.data();
      return std::ssize(moved);
    } catch (const std::exception&) {
      error = std::current_exception();
      return -1;
    }
  }
};

void unpack_members(Cursor& cursor, const Path& folder) {
  constexpr int64_t kLeastOnDisk = 4096;
  const int64_t limit = (int64_t{1} << 30) + 1000 * cursor.size();
  Decompressor content(cursor);
  std::string piece;
  Callback input{[&](std::string_view) -> std::string_view {
    return piece = content.read_some(kPiece);
  }};
  const std::unique_ptr<archive, decltype(&archive_read_free)> tar(
      archive_read_new(), archive_read_free);
  const auto checked = [&](int64_t status) {
    if (input.error) std::rethrow_exception(input.error);
    // A warning only says that a name is not in the locale's encoding.
    if (status < 0 && status != ARCHIVE_WARN)
      cursor.fail("this is no pack, or a damaged one");
    return status;
  };
  archive_read_support_format_tar(tar.get());
  checked(archive_read_open(
      tar.get(), &input, nullptr,
      [](archive*, void* callback, const void** bytes) {
        return static_cast<Callback*>(callback)->call(bytes, 0);
      },
      nullptr));
  int64_t total = 0;
  std::string bytes(kPiece, '\0');
  archive_entry* entry = nullptr;
  while (checked(archive_read_next_header(tar.get(), &entry)) != ARCHIVE_EOF) {
    const char* given = archive_entry_pathname(entry);
    const Path name = Path(given != nullptr ? given : "").lexically_normal();
    if (name.empty() || name.is_absolute() || *name.begin() == "..")
      cursor.fail("{} leads outside the pack", name.string());
    total += std::clamp(archive_entry_size(entry), kLeastOnDisk, limit + 1);
    if (total > limit)
      cursor.fail("it unpacks to more than {}; if you trust it, use tar xf",
                  format_byte_size(limit));
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    if (archive_entry_filetype(entry) != AE_IFREG ||
        archive_entry_hardlink(entry) != nullptr)
      cursor.fail("{} is no plain file", name.string());
    create_directories((folder / name).parent_path());
    const File member(folder / name, File::Mode::kCreate);
    for (int64_t at = 0, size = 1; size > 0; at += size) {
      size = checked(archive_read_data(tar.get(), bytes.data(), kPiece));
      if (size > 0) member.write(at, std::string_view(bytes.data(), size));
    }
  }
  // Reading to the end of the frame is what verifies its checksum.
  if (std::ssize(content.read_some(kPiece)) == kPiece)
    cursor.fail("the pack goes on after its end");
}

}  // namespace

bool is_pack(const Path& file) {
  std::error_code unreadable;
  if (!is_regular_file(file, unreadable)) return false;
  Cursor cursor(file);
  return cursor.size() >= 4 && cursor.text(4) == kZstdMagic;
}

void write_pack(const Path& file, const PackMembers& members) {
  const ScratchFolder scratch(absolute(file).parent_path());
  Compressor pack(scratch.path() / "pack");
  Callback output{[&](std::string_view bytes) {
    pack.write(bytes);
    return bytes;
  }};
  const std::unique_ptr<archive, decltype(&archive_write_free)> tar(
      archive_write_new(), archive_write_free);
  const auto check = [&](int64_t status) {
    if (output.error) std::rethrow_exception(output.error);
    if (status < 0 && status != ARCHIVE_WARN)
      throw Error("cannot write {}: {}", file.string(),
                  archive_error_string(tar.get()));
  };
  archive_write_set_format_gnutar(tar.get());
  check(archive_write_open(
      tar.get(), &output, nullptr,
      [](archive*, void* callback, const void* bytes, size_t size) {
        return static_cast<Callback*>(callback)->call(&bytes, size);
      },
      nullptr));
  for (const auto& [name, path] : members) {
    Cursor member(path);
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(
        archive_entry_new(), archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | 0600);
    archive_entry_set_size(entry.get(), member.size());
    check(archive_write_header(tar.get(), entry.get()));
    while (member.remaining() > 0) {
      const std::string bytes =
          member.text(std::min(kPiece, member.remaining()));
      check(archive_write_data(tar.get(), bytes.data(), bytes.size()));
    }
  }
  check(archive_write_close(tar.get()));
  pack.write("", ZSTD_e_end);
  rename(scratch.path() / "pack", file);
}

void unpack(const Path& file, const Path& folder) {
  Cursor cursor(file);
  try {
    unpack_members(cursor, folder);
  } catch (const std::filesystem::filesystem_error& error) {
    cursor.fail("cannot unpack {}: {}", error.path1().string(),
                error.code().message());
  }
}

}  // namespace optape
