#include "report/trace/pages.h"

#include <fmt/core.h>

#include "report/assets.h"
#include "report/report_folder.h"
#include "report/template.h"

namespace optape {
namespace {

std::string link_html(const Artifact& artifact, std::string_view top) {
  const std::string name = markup_escaped(artifact.name);
  if (!artifact.is_link)
    return fmt::format(R"(<a href="{}{}">{}</a>)", top, url_of(artifact.path),
                       name);
  const std::string url = markup_escaped(artifact.path);
  if (!url.starts_with("https://") && !url.starts_with("http://"))
    return fmt::format("{} <code>{}</code>", name, url);
  return fmt::format(R"(<a href="{}" rel="noreferrer">{}</a>)", url, name);
}

}  // namespace

std::string HtmlTable::html() const {
  if (rows.empty()) return "";
  std::string text = fmt::format(
      R"(<h2>{}</h2><div class="scroll"><table class="facts">)", title);
  if (!headings.empty()) text.append("<tr><th>").append(join(headings, "<th>"));
  for (const Words& row : rows)
    text.append("\n<tr><td>").append(join(row, "<td>"));
  return text + "</table></div>\n";
}

std::string page_around(const std::string& title, std::string_view top,
                        const std::string& body, bool is_wide) {
  return render(assets::page_html,
                {{"title", title}, {"top", top}, {"is_wide", is_wide}})
      .append(body);
}

std::string artifacts_html(const std::vector<Artifact>& artifacts,
                           std::string_view top) {
  Words subgraphs = {""};
  std::map<std::string, std::string> lists;
  for (const Artifact& artifact : artifacts) {
    if (!lists.contains(artifact.subgraph) && !artifact.subgraph.empty())
      subgraphs.push_back(artifact.subgraph);
    std::string& list = lists[artifact.subgraph];
    list += fmt::format("<li>{} {}", link_html(artifact, top), artifact.mark);
    if (!artifact.readable.empty())
      list += fmt::format(R"( <a href="{}{}">(readable)</a>)", top,
                          url_of(artifact.readable));
    if (!artifact.previous.empty())
      list += fmt::format(R"( <a href="{}graphs.html#{},{}">(diff)</a>)", top,
                          artifact.previous, artifact.text);
  }
  std::string html;
  for (const std::string& subgraph : subgraphs) {
    if (!subgraph.empty())
      html += fmt::format("<h4>{}</h4>", markup_escaped(subgraph));
    html += fmt::format(R"(<ul class="files">{}</ul>)", lists[subgraph]);
  }
  return html;
}

std::string preformatted(std::string_view text) {
  return fmt::format("<pre>{}</pre>", markup_escaped_lines(text));
}

std::string code_html(std::string_view code) {
  std::string html = R"(<pre class="code">)";
  int64_t number = 0;
  for (const std::string& line : split(markup_escaped_lines(code), '\n'))
    html += fmt::format("<span id=\"L{}\">{}\n</span>", ++number, line);
  return html + "</pre>";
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
             : fmt::format(
                   "<details><summary>{} characters</summary>{}</details>",
                   text.size(), preformatted(text))});
  }
  return table.html();
}

std::string kernel_stacks_html(const Json& stacks) {
  std::string html;
  if (!stacks.is_object()) return html;
  for (const auto& [kernel, traces] : stacks.items()) {
    html += fmt::format("<h3>{}</h3>", markup_escaped(kernel));
    // Later versions keep the stacks in an object, beside the nodes.
    for (const std::string& trace :
         words_of(traces.is_object() ? member(traces, "stack_traces") : traces))
      html += preformatted(replace_all(trace, "\\n", "\n"));
  }
  return html;
}

std::string provenance_html(const Provenance& provenance) {
  const bool is_python = !provenance.python_code.empty();
  const auto pane = [](const char* key, const char* title,
                       const std::string& text) {
    return Json{{"key", key},
                {"title", title},
                {"lines", replace_all(code_html(text), "<span id=\"L",
                                      "<span data-line=\"")}};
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
