#include "tools/compile_trace/log/vllm.h"

#include <fmt/core.h>

#include <algorithm>

namespace optape {
namespace {

double second_of_day(const Record& record) {
  double seconds = 0;
  for (const std::string& part :
       split(split_once(record.time, ' ').second, ':'))
    seconds = 60 * seconds + parse_real(part).value_or(0);
  return seconds;
}

}  // namespace

std::string piece_label(const CompileRange& range,
                        const CompileRange::Piece& piece) {
  return fmt::format("{}, {}", piece.name, range.label());
}

void VllmPieces::add(const Record& record) {
  constexpr double kDay = 86400;
  const std::string name = record.name();
  if (name == "vllm_compilation_config") {
    trace_.vllm_config = dump(parse_loosely(record.payload));
  } else if (name == "vllm_piecewise_compile_start") {
    start(record);
  } else if (contains({"dynamo_start", "dynamo_cpp_guards_str", "dynamo_guards",
                       "compilation_metrics"},
                      name)) {
    label_.clear();  // Dynamo has taken over again.
  } else if (!label_.empty()) {
    CompileRange::Piece& piece = trace_.compile_ranges[range_].pieces.back();
    if (record.kind == "artifact") piece.cache.count(name);
    const double elapsed = second_of_day(record) - start_seconds_;
    piece.seconds =
        std::max(piece.seconds, elapsed < -kDay / 2 ? elapsed + kDay : elapsed);
  }
}

void VllmPieces::start(const Record& record) {
  const Json piece = parse_loosely(record.payload);
  const CompileRange wanted = {
      integer_at(piece, "compile_range_start"),
      integer_at(piece, "compile_range_end"),
      member(piece, "is_cudagraph_capture_size") == true};
  std::vector<CompileRange>& ranges = trace_.compile_ranges;
  range_ = std::ranges::find_if(ranges,
                                [&](const CompileRange& range) {
                                  return range.first == wanted.first &&
                                         range.last == wanted.last;
                                }) -
           ranges.begin();
  if (range_ == ranges.size()) ranges.push_back(wanted);
  std::string name = text_at(piece, "submod_name");
  if (name.empty())
    name = fmt::format("subgraph {}", integer_at(piece, "piecewise_index"));
  ranges[range_].pieces.push_back({std::move(name)});
  label_ = piece_label(ranges[range_], ranges[range_].pieces.back());
  start_seconds_ = second_of_day(record);
}

}  // namespace optape
