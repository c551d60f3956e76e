#pragma once

#include <string>

#include "core/file.h"
#include "core/result.h"

namespace optape {

struct IndexPage {
  std::string source;
  const Results* results = nullptr;
  std::string headline = {};  // Where there are no results.
  std::vector<Notice> notices = {};
  std::string overview = {};       // Of compiles, as HTML.
  std::string custom_header = {};  // HTML.
  bool is_below_index = false;
  std::string overview_style = {};
  std::string overview_script = {};
};

// One page that needs no other file and no network.
std::string index_as_html(const IndexPage& page);

// Whether a file is such a page, and so may be replaced.
bool is_html_report(const Path& path);

}  // namespace optape
