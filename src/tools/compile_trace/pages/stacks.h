#pragma once

#include <functional>
#include <set>

#include "tools/compile_trace/log/loose_json.h"
#include "tools/compile_trace/log/trace.h"

namespace optape {

// "model.py:12", or nothing.
std::string place_text(const Frame& frame);

// The page of a dump_file record.
std::string dump_file_path(const std::string& name);

// Shows stacks, and links their frames to the files that a log dumped.
class StackWriter {
 public:
  void add_dump(const std::string& name) { dumps_.insert(name); }
  // `top` leads from the page to the report's top, as "../".
  Json frame(const Frame& frame, std::string_view top) const;
  std::string stack(const Stack& stack, std::string_view top) const;

 private:
  std::set<std::string> dumps_;
};

// Stacks that share their outer frames, with the compile ids at which they end.
class StackTree {
 public:
  // Gives the link to a compile, or null.
  using Label = std::function<Json(const CompileId&)>;

  void add(const Stack& stack, const CompileId& id);
  // Empty if there are no stacks.
  std::string html(const StackWriter& writer, const Label& label) const;

 private:
  Frame frame_;
  std::map<std::string, CompileId> ids_;
  std::vector<StackTree> children_;
};

}  // namespace optape
