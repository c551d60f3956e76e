#include "tools/compile_trace/pages/vllm_summary.h"

#include <fmt/core.h>

#include "report/template.h"
#include "tools/compile_trace/assets.h"
#include "tools/compile_trace/log/vllm.h"
#include "tools/compile_trace/pages/summary.h"

namespace optape {
namespace {

bool is_from_vllm(const Trace& trace) {
  return !trace.vllm_config.empty() || !trace.compile_ranges.empty();
}

std::string sentence_of(const CompileRange& range) {
  return fmt::format("{}: {} in {}{}", range.label(),
                     counted(std::ssize(range.pieces), "subgraph"),
                     duration_text(range.seconds()),
                     range.is_captured ? ", for a CUDA graph" : "");
}

}  // namespace

std::string vllm_summary_html(const Trace& trace,
                              const std::vector<Listing>& listings) {
  if (!is_from_vllm(trace)) return "";
  std::map<std::string, std::vector<Artifact>> files;
  for (const Listing& listing : listings) {
    for (Artifact artifact : listing.artifacts) {
      artifact.subgraph.clear();
      const bool is_of_model =
          artifact.name.starts_with("vllm_piecewise_split_graph") ||
          artifact.name.starts_with("dynamo_output_graph");
      if (is_of_model || !artifact.vllm_piece.empty())
        files[artifact.vllm_piece].push_back(artifact);
    }
  }
  Json ranges = Json::array();
  for (const CompileRange& range : trace.compile_ranges) {
    Json pieces = Json::array();
    for (const CompileRange::Piece& piece : range.pieces) {
      // A piece that is compiled again has its files listed the first time.
      pieces.push_back(
          {{"name", printable(piece.name)},
           {"time", duration_text(piece.seconds)},
           {"cache", piece.cache.result()},
           {"list",
            artifacts_html(std::exchange(files[piece_label(range, piece)], {}),
                           "")}});
    }
    ranges.push_back({{"sentence", sentence_of(range)}, {"pieces", pieces}});
  }
  return render(assets::vllm_html,
                {{"config", members_html("vLLM's settings",
                                         parse_loosely(trace.vllm_config))},
                 {"whole", artifacts_html(files[""], "")},
                 {"ranges", ranges}});
}

Words vllm_summary_lines(const Trace& trace) {
  Words lines;
  for (const CompileRange& range : trace.compile_ranges)
    lines.push_back("vLLM compiled " + sentence_of(range));
  return lines;
}

Json vllm_summary_json(const Trace& trace) {
  if (!is_from_vllm(trace)) return nullptr;
  Json ranges = Json::array();
  for (const CompileRange& range : trace.compile_ranges) {
    Json pieces = Json::array();
    for (const CompileRange::Piece& piece : range.pieces)
      pieces.push_back({{"name", piece.name},
                        {"seconds", piece.seconds},
                        {"cache", piece.cache.result()}});
    ranges.push_back({{"start", range.first},
                      {"end", range.last},
                      {"cuda_graph", range.is_captured},
                      {"subgraphs", pieces}});
  }
  return {{"config", parse_loosely(trace.vllm_config)}, {"ranges", ranges}};
}

}  // namespace optape
