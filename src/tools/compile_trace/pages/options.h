#pragma once

#include <string>

namespace optape {

struct TraceOptions {
  bool is_strict = false;
  bool needs_compile_ids = false;
  bool writes_plain_code = false;
  bool is_verbose = false;
  bool is_export = false;
  bool writes_provenance = false;
  std::string custom_header;  // HTML, which is the user's own.
};

}  // namespace optape
