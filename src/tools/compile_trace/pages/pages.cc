#include "tools/compile_trace/pages/pages.h"

#include <fmt/core.h>

#include "report/report_folder.h"
#include "report/template.h"
#include "tools/compile_trace/assets.h"

namespace optape {

std::string HtmlTable::html() const {
  if (rows.empty()) return "";
  Json data = {{"title", title},
               {"has_headings", !headings.empty()},
               {"headings", headings}};
  for (const Words& row : rows) {
    Json cells;
    for (const std::string& cell : row) cells.push_back({{"html", cell}});
    data["rows"].push_back({{"cells", cells}});
  }
  return render(assets::table_html, data);
}

std::string page_around(const std::string& title, std::string_view top,
                        const std::string& body, bool is_wide) {
  return render(assets::page_html,
                {{"title", title}, {"top", top}, {"is_wide", is_wide}})
      .append(body);
}

std::string artifacts_html(std::span<const Artifact> artifacts,
                           std::string_view top) {
  Json groups = Json::array({{{"subgraph", ""}}});
  for (const Artifact& artifact : artifacts) {
    auto group = std::ranges::find_if(groups, [&](const Json& one) {
      return one["subgraph"] == artifact.subgraph;
    });
    if (group == groups.end())
      group = groups.insert(group, Json{{"subgraph", artifact.subgraph}});
    // A log may link to anything, and only the web is safe to follow.
    const bool is_web = artifact.path.starts_with("https://") ||
                        artifact.path.starts_with("http://");
    (*group)["files"].push_back(
        {{"name", printable(artifact.name)},
         {"url", !artifact.is_link ? std::string(top) + url_of(artifact.path)
                 : is_web          ? printable(artifact.path)
                                   : ""},
         {"path", printable(artifact.path)},
         {"is_link", artifact.is_link},
         {"mark", artifact.mark},
         {"readable", url_of(artifact.readable)},
         {"previous", artifact.previous},
         {"text", artifact.text}});
  }
  return render(assets::files_html, {{"groups", groups}, {"top", top}});
}

std::string code_html(std::string_view code, LineMarks marks) {
  Json lines = Json::array();
  for (const std::string& line : split(code, '\n'))
    lines.push_back({{"number", lines.size() + 1}, {"text", line}});
  return render(assets::code_html,
                {{"lines", lines}, {"is_pane", marks == LineMarks::kPane}});
}

std::string members_html(const std::string& title, const Json& object) {
  constexpr size_t kLongest = 240;
  HtmlTable table{title, {}};
  if (!object.is_object()) return "";
  for (const auto& [key, value] : object.items()) {
    if (value.empty()) continue;
    const std::string text =
        value.is_array() ? join(words_of(value), "\n") : plain_text(value);
    if (text.empty()) continue;
    table.rows.push_back(
        {markup_escaped(key),
         text.size() <= kLongest
             ? markup_escaped_lines(text)
             : render(assets::folded_html,
                      {{"summary", fmt::format("{} characters", text.size())},
                       {"text", text}})});
  }
  return table.html();
}

std::string kernel_stacks_html(const Json& stacks) {
  if (!stacks.is_object()) return "";
  Json kernels = Json::array();
  for (const auto& [kernel, given] : stacks.items()) {
    // Later versions keep the stacks in an object, beside the nodes.
    Words traces =
        words_of(given.is_object() ? member(given, "stack_traces") : given);
    for (std::string& trace : traces) trace = replace_all(trace, "\\n", "\n");
    kernels.push_back({{"name", kernel}, {"traces", traces}});
  }
  return render(assets::kernel_stacks_html, {{"kernels", kernels}});
}

std::string provenance_html(const Provenance& provenance) {
  const bool is_python = !provenance.python_code.empty();
  const auto pane = [](const char* key, const char* title,
                       const std::string& text) {
    return Json{{"key", key},
                {"title", title},
                {"lines", code_html(text, LineMarks::kPane)}};
  };
  return render(
      assets::provenance_html,
      {{"panes",
        {pane("pre", "Before the gradient", provenance.pre_grad_graph),
         pane("post", "After the gradient", provenance.post_grad_graph),
         pane(is_python ? "pyCode" : "cppCode", "Generated code",
              is_python ? provenance.python_code : provenance.cpp_code)}},
       {"mappings", provenance.line_mappings()}});
}

}  // namespace optape
