#pragma once

#include "report/trace/stacks.h"
#include "trace/log_reader.h"
#include "trace/provenance.h"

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
};

struct Listing {
  CompileId id;
  std::vector<Artifact> artifacts = {};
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

std::string artifacts_html(const std::vector<Artifact>& artifacts,
                           std::string_view top);
std::string preformatted(std::string_view text);
// Each line has an anchor, from L1 on.
std::string code_html(std::string_view code);
// A table of an object's members that are not null.
std::string members_html(const std::string& title, const Json& object);

std::string kernel_stacks_html(const Json& stacks);
std::string provenance_html(const Provenance& provenance);

}  // namespace optape
