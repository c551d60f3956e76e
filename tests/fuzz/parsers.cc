#include "parsers.h"

#include <cstring>
#include <map>

#include "core/python_text.h"
#include "formats/archive.h"
#include "formats/csv_numbers.h"
#include "formats/flagfile.h"
#include "formats/npy.h"
#include "formats/pack.h"
#include "formats/pickle.h"
#include "formats/value_text.h"
#include "sources/tape_source.h"
#include "tape/folder.h"
#include "tape/record.h"
#include "tools/compile_trace/log/digest.h"

namespace optape {
namespace {

// Filling more than this is slow, and no fault.
constexpr int64_t kMostBytes = 1 << 20;

Path saved(std::string_view bytes, const char* name) {
  static const ScratchFolder folder;
  write_file(folder.path() / name, bytes);
  return folder.path() / name;
}

// With sound checksums, which no mutation would hit upon.
std::string with_checksums(std::string_view bytes) {
  std::string segment;
  while (bytes.size() >= kRecordHeaderSize && bytes.starts_with("OPTR")) {
    std::array<uint32_t, 5> header{};
    std::memcpy(header.data(), bytes.data(), sizeof header);
    std::string body(bytes.substr(kRecordHeaderSize, header[2]));
    // A far call number makes a million missing calls, which is slow.
    if (header[1] > 2 && body.size() >= 8 && body[7] != 'x')
      body.replace(2, 6, 6, '\0');
    bytes.remove_prefix(kRecordHeaderSize + body.size());
    append_record(segment, 0, RecordKind{header[1]}, body, header[4]);
    const std::string_view blob = bytes.substr(0, header[4]);
    segment += blob;
    bytes.remove_prefix(blob.size());
  }
  return segment.append(bytes);
}

void read_tape(std::string_view bytes) {
  static const ScratchFolder folder;
  const Path tape = folder.path() / "tape";
  ensure_tape(tape);
  create_private_folder(stream_path(tape, 0));
  write_file(segment_path(stream_path(tape, 0), 0), with_checksums(bytes));
  const std::unique_ptr<Source> source = open_tape(tape);
  source->notices();
  const auto use = [](TensorValue& tensor) {
    if (tensor.fetch && element_count(tensor.data_shape()) < kMostBytes)
      tensor.fetch().clone();
  };
  for (int64_t i = 0; i < std::min<int64_t>(source->size(), 16); ++i) {
    Call call = source->call(i);
    call.signature();
    for_each_tensor(call.arguments, use);
    for_each_outcome_tensor(call.outcome, use);
  }
}

void read_archive(const Path& file) {
  Archive archive(file);
  for (const ArchiveEntry& entry : archive.index()) {
    if (entry.type.byte_count() < kMostBytes)
      format_array(archive.read(entry), 8);
  }
}

void read_pickle(std::string_view bytes) {
  if (bytes.starts_with("PK")) return read_archive(saved(bytes, "a.pt"));
  const Pickle pickle(
      bytes, [](const std::string& name) { return name.starts_with("torch"); });
}

void read_arrays(std::string_view bytes) {
  Cursor cursor(saved(bytes, "a.npy"));
  do {
    format_array(read_npy(cursor), 8);
  } while (cursor.remaining() > 0);
}

void read_value(std::string_view text) {
  parse_python_literal(text);
  parse_python_signature(text);
  standard_json(text);
  const auto [name, data] = split_once(text, '=');
  const ArrayType type = ArrayType::parse(name);
  if (type.byte_count() < kMostBytes / 16)
    format_array(parse_elements(type, data), 64);
}

void read_flagfile(std::string_view bytes) {
  // It may name no file but itself.
  const std::string own = "--flagfile=" + saved("", "flags").string();
  const std::string text =
      replace_all(replace_all(bytes, "flagfile", "f"), "\1", own);
  saved(text.find(own + "/") == std::string::npos ? text : "", "flags");
  read_flags({own});
}

void read_csv(std::string_view bytes) {
  const Csv csv(saved(bytes, "a.csv"), {"a"});
  const CsvNumbers numbers(csv, {0});
  for (const Csv::Record& record : csv.records()) {
    for (int64_t column = 0; column <= std::ssize(record.fields); ++column) {
      csv_field(Csv::cell(record, column));
    }
    numbers.number(record, 0);
  }
}

void read_log(std::string_view bytes) {
  RecordReader reader(saved(bytes, "a.log"));
  Trace trace;
  Digest digest(trace, reader);
  for (Record record; reader.next(record);) {
    digest.add(record);
    reformat_json(record.payload, 2);
    if (record.kind == "chromium_event")
      digest.add_event(record, parse_loosely(record.payload));
  }
  digest.finish();
}

void read_pack(std::string_view bytes) {
  const ScratchFolder folder;
  unpack(saved(bytes, "a.tar.zst"), folder.path());
}

}  // namespace

bool parses(std::string_view parser, std::string_view bytes) {
  using Read = void (*)(std::string_view);
  static const std::map<std::string_view, Read> readers = {
      {"tape", read_tape},
      {"pickle", read_pickle},
      {"npy", read_arrays},
      {"safetensors",
       [](std::string_view own) { read_archive(saved(own, "a.safetensors")); }},
      {"gguf",
       [](std::string_view own) { read_archive(saved(own, "a.gguf")); }},
      {"irpa",
       [](std::string_view own) { read_archive(saved(own, "a.irpa")); }},
      {"value", read_value},
      {"flagfile", read_flagfile},
      {"csv", read_csv},
      {"log", read_log},
      {"pack", read_pack}};
  try {
    readers.at(parser)(bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace optape
