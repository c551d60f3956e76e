#pragma once

#include <string>

namespace optape {

// The texts that a provenance page links, line by line.
struct Provenance {
  std::string pre_grad_graph;
  std::string post_grad_graph;
  std::string python_code;
  std::string cpp_code;
  std::string node_mappings;  // JSON, by the names of nodes and kernels.

  // Drops what comes before line 1 of each code.
  void trim_code();
  // JSON: preToPost, postToPre, pyCodeToPost, postToPyCode, cppCodeToPost and
  // postToCppCode, by line numbers.
  std::string line_mappings() const;
};

}  // namespace optape
