#include "tools/compile_trace/pages/stacks.h"

#include <fmt/core.h>

#include <algorithm>

#include "report/report_folder.h"
#include "report/template.h"
#include "tools/compile_trace/assets.h"

namespace optape {
namespace {

// What comes before these only says where a package is installed.
std::string_view without_installation(std::string_view file) {
  for (const std::string_view mark : {"-packages/", "#link-tree/"}) {
    if (const size_t at = file.rfind(mark); at != std::string_view::npos)
      return file.substr(at + mark.size());
  }
  return file;
}

}  // namespace

std::string place_text(const Frame& frame) {
  if (frame.file.empty()) return "";
  return fmt::format("{}:{}", without_installation(frame.file), frame.line);
}

std::string dump_file_path(const std::string& name) {
  constexpr std::string_view kGenerated = "<eval_with_key>.";
  const std::string own =
      name.starts_with(kGenerated)
          ? "eval_with_key_" +
                split_once(name.substr(kGenerated.size()), ' ').first
          : name;
  return "dump_file/" + safe_name(own) + ".html";
}

Json StackWriter::frame(const Frame& frame, std::string_view top) const {
  return {
      {"place", printable(place_text(frame))},
      {"url", dumps_.contains(frame.file)
                  ? fmt::format("{}{}#L{}", top,
                                url_of(dump_file_path(frame.file)), frame.line)
                  : ""},
      {"function", printable(frame.function)},
      {"code", printable(frame.code)}};
}

std::string StackWriter::stack(const Stack& stack, std::string_view top) const {
  Json frames;
  for (const Frame& one : stack) frames.push_back(frame(one, top));
  return stack.empty() ? "" : render(assets::stack_html, {{"frames", frames}});
}

void StackTree::add(const Stack& stack, const CompileId& id) {
  StackTree* node = this;
  for (const Frame& frame : stack) {
    std::vector<StackTree>& children = node->children_;
    const auto same =
        std::ranges::find_if(children, [&](const StackTree& child) {
          return child.frame_.line == frame.line &&
                 child.frame_.file == frame.file &&
                 child.frame_.function == frame.function;
        });
    node = same != children.end() ? &*same : &children.emplace_back();
    node->frame_ = frame;
  }
  node->ids_.try_emplace(id.shown(), id);
}

std::string StackTree::html(const StackWriter& writer,
                            const Label& label) const {
  std::string text;
  for (const StackTree& child : children_) {
    // Only a fork is indented.
    Json frames;
    const StackTree* node = &child;
    for (;; node = node->children_.data()) {
      frames.push_back(writer.frame(node->frame_, ""));
      for (const auto& [shown, id] : node->ids_) {
        if (const Json link = label(id); !link.is_null())
          frames.back()["ids"].push_back(link);
      }
      if (node->children_.size() != 1) break;
    }
    text += render(assets::stack_html,
                   {{"frames", frames}, {"nested", node->html(writer, label)}});
  }
  return text;
}

}  // namespace optape
