#pragma once

#include "tools/compile_trace/log/log_reader.h"

namespace optape {

// Follows vLLM's records. It compiles all pieces of a model under one compile
// id, or none, and logs an artifact as it starts each.
class VllmPieces {
 public:
  explicit VllmPieces(Trace& trace) : trace_(trace) {}

  void add(const Record& record);

  // Of the piece that the last record belongs to, or empty.
  const std::string& label() const { return label_; }

 private:
  void start(const Record& record);

  Trace& trace_;
  std::string label_;
  size_t range_ = 0;
  double start_seconds_ = 0;
};

// "submod_2, sizes 1 to 8"
std::string piece_label(const CompileRange& range,
                        const CompileRange::Piece& piece);

}  // namespace optape
