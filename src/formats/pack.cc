#include "formats/pack.h"

#include <zstd.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "core/text.h"
#include "formats/cursor.h"

namespace optape {
namespace {

constexpr std::string_view kZstdMagic = "\x28\xB5\x2F\xFD";
constexpr int64_t kBlock = 512;
constexpr int64_t kPiece = 1 << 20;

// The offsets of a header's fields.
constexpr size_t kNameSize = 100;
constexpr size_t kMode = 100;
constexpr size_t kSize = 124;
constexpr size_t kChecksum = 148;
constexpr size_t kType = 156;
constexpr size_t kMagic = 257;
constexpr size_t kPrefix = 345;
constexpr size_t kPrefixSize = 155;

int64_t padding_after(int64_t size) {
  return (kBlock - size % kBlock) % kBlock;
}

std::string header_of(const std::string& path, int64_t size) {
  std::string header(kBlock, '\0');
  const auto put = [&](size_t at, std::string_view text) {
    text.copy(&header[at], text.size());
  };
  const size_t slash =
      path.size() > kNameSize ? path.find('/', path.size() - kNameSize - 1) : 0;
  if (slash > kPrefixSize)
    throw Error("the name {} is too long for a pack", path);
  put(0, path.substr(slash > 0 ? slash + 1 : 0));
  put(kPrefix, path.substr(0, slash));
  put(kMode, "0000600");
  if (size >> 33 == 0) put(kSize, fmt::format("{:011o}", size));
  for (int i = 0; i < 8 && size >> 33 != 0; ++i) {
    header[kSize] = '\x80';
    header[kSize + 11 - i] = static_cast<char>(size >> (8 * i));
  }
  put(kChecksum, "        0");
  put(kMagic, std::string_view("ustar\00000", 8));
  int sum = 0;
  for (const unsigned char byte : header) sum += byte;
  put(kChecksum, fmt::format("{:06o}{}", sum, '\0'));
  return header;
}

// Negative if it has none.
int64_t size_in(const std::string& header) {
  int64_t size = -1;
  if (!header.substr(kSize).starts_with(std::string_view("\x80\0\0\0\0", 5))) {
    std::from_chars(&header[kSize], &header[kSize + 12], size, 8);
    return size;
  }
  size = 0;
  for (const unsigned char byte : header.substr(kSize + 5, 7))
    size = size * 256 + byte;
  return size;
}

Path name_in(const std::string& header) {
  const auto field = [&](size_t at, size_t size) {
    return split_once(header.substr(at, size), '\0').first;
  };
  return (Path(field(kPrefix, kPrefixSize)) / field(0, kNameSize))
      .lexically_normal();
}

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

  std::string read(int64_t size) {
    std::string bytes = read_some(size);
    if (std::ssize(bytes) != size) cursor_.fail("the pack is cut short");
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

void unpack_members(Cursor& cursor, const Path& folder) {
  constexpr int64_t kLeastOnDisk = 4096;
  const int64_t limit = (int64_t{1} << 30) + 1000 * cursor.size();
  Decompressor content(cursor);
  int64_t total = 0;
  for (std::string header; (header = content.read(kBlock))[0] != '\0';) {
    const Path name = name_in(header);
    const int64_t size = size_in(header);
    if (header.compare(kMagic, 5, "ustar") != 0 || size < 0)
      cursor.fail("this is no pack, or a damaged one");
    if (name.is_absolute() || *name.begin() == "..")
      cursor.fail("{} leads outside the pack", name.string());
    total += std::max(size, kLeastOnDisk);
    if (total > limit)
      cursor.fail("it unpacks to more than {}; if you trust it, use tar xf",
                  format_byte_size(limit));
    if (header[kType] == '5' && size == 0) continue;  // A folder.
    if (header[kType] != '0') cursor.fail("{} is no plain file", name.string());
    create_directories((folder / name).parent_path());
    const File member(folder / name, File::Mode::kCreate);
    for (int64_t at = 0; at < size; at += kPiece)
      member.write(at, content.read(std::min(kPiece, size - at)));
    content.read(padding_after(size));
  }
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
  for (const auto& [name, path] : members) {
    Cursor member(path);
    pack.write(header_of(name, member.size()));
    while (member.remaining() > 0)
      pack.write(member.text(std::min(kPiece, member.remaining())));
    pack.write(std::string(padding_after(member.size()), '\0'));
  }
  pack.write(std::string(2 * kBlock, '\0'), ZSTD_e_end);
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
