#pragma once

#include <span>

#include "tools/compile_trace/log/log_reader.h"
#include "tools/compile_trace/log/provenance.h"
#include "tools/compile_trace/pages/stacks.h"

// The pages beside the index. They share optape.css and optape.js.

namespace optape {

// One entry in the listing of a compile id.
struct Artifact {
  std::string name;
  std::string path;           // In the log's folder; for a link, its URL.
  int64_t number = -1;        // As tlparse counts; -1 for what it lacks.
  std::string mark = {};      // For a cache's hit, miss or bypass.
  std::string readable = {};  // The path of a friendlier form.
  std::string subgraph = {};
  bool is_link = false;
  std::string text = {};      // The MD5 of a graph that can be compared,
  std::string previous = {};  // and of the one to compare it with.
  std::string vllm_piece = {};
};

struct Listing {
  CompileId id;
  std::vector<Artifact> artifacts = {};
  int64_t listed_in_metrics =
      0;  // So many came before the last page of metrics ended.
};

struct HtmlTable {
  std::string title;
  Words headings;
  std::vector<Words> rows = {};  // As HTML.

  // Empty if it has no rows.
  std::string html() const;
};

// `top` leads from the page to the log's folder, as "../".
std::string page_around(const std::string& title, std::string_view top,
                        const std::string& body, bool is_wide = false);

std::string artifacts_html(std::span<const Artifact> artifacts,
                           std::string_view top);
// A page's lines have anchors, from L1 on. Several panes share a page, so their
// lines are numbered in an attribute instead.
enum class LineMarks : uint8_t { kAnchors, kPane };
std::string code_html(std::string_view code,
                      LineMarks marks = LineMarks::kAnchors);
// A table of an object's members that are not null.
std::string members_html(const std::string& title, const Json& object);

std::string kernel_stacks_html(const Json& stacks);
std::string provenance_html(const Provenance& provenance);

}  // namespace optape
