#include "report/trace/metrics_page.h"

#include <fmt/core.h>

#include "report/report_folder.h"

namespace optape {
namespace {

struct RowKind {
  const char* title;
  Words keys;
};

const std::map<std::string, RowKind>& row_kinds() {
  static const std::map<std::string, RowKind> kinds = {
      {"create_symbol", {"Created symbols", {"symbol", "val", "vr", "source"}}},
      {"create_unbacked_symbol", {"Unbacked symbols", {"symbol", "vr"}}},
      {"symbolic_shape_specialization",
       {"Specialisations", {"symbol", "sources", "value"}}},
      {"guard_added_fast", {"Guards added", {"expr"}}}};
  return kinds;
}

std::string folded(const char* summary, const std::string& html) {
  if (html.empty()) return html;
  return fmt::format("<details><summary>{}</summary>{}</details>", summary,
                     html);
}

// The user's stack, and the framework's.
Words stack_cells(const Json& owner, const LogReader& reader,
                  const StackWriter& stacks) {
  const auto stack_at = [&](const char* key) {
    return stacks.stack(reader.stack_of(member(owner, key)), "../");
  };
  return {stack_at("user_stack"), folded("show", stack_at("stack"))};
}

std::string failure_html(const Json& metrics) {
  const std::string type = text_at(metrics, "fail_type");
  if (type.empty()) return "";
  const Frame place = {text_at(metrics, "fail_user_frame_filename"),
                       integer_at(metrics, "fail_user_frame_lineno")};
  return fmt::format("<b>{}</b> {}{}", markup_escaped(type),
                     markup_escaped(place_text(place)),
                     preformatted(text_at(metrics, "fail_reason")));
}

}  // namespace

bool MetricsPage::takes(const std::string& kind) {
  return row_kinds().contains(kind);
}

void MetricsPage::add(const Record& record, const LogReader& reader,
                      const StackWriter& stacks) {
  const RowKind& kind = row_kinds().at(record.kind);
  const Json& metadata = record.metadata();
  HtmlTable& table = tables_[record.kind];
  table.title = kind.title;
  table.headings = kind.keys;
  append(table.headings, {"user stack", "framework stack"});
  Words& row = table.rows.emplace_back();
  for (const std::string& key : kind.keys) {
    const Json& value = member(metadata, key);
    row.push_back(markup_escaped(value.is_array() ? join(words_of(value), ", ")
                                                  : plain_text(value)));
  }
  append(row, stack_cells(metadata, reader, stacks));
}

std::string MetricsPage::body(const Json& metrics,
                              const Listing& listing) const {
  std::string html;
  if (const std::string failure = failure_html(metrics); !failure.empty())
    html += fmt::format(R"(<div class="notice problem">{}</div>)", failure);
  for (const std::string& reason : words_of(member(metrics, "restart_reasons")))
    html +=
        fmt::format(R"(<div class="notice suspect"><b>Restarted</b>{}</div>)",
                    preformatted(reason));
  html += "<h2>Files</h2>" + artifacts_html(listing.artifacts, "../");
  if (!stack.empty()) html += "<h2>Stack</h2>" + stack;
  for (const auto& [kind, table] : tables_) html += table.html();
  return html + members_html("Metrics", metrics);
}

void add_failures(HtmlTable& table, const Record& record,
                  const std::string& page) {
  const Json& metrics = record.metadata();
  const std::string id =
      fmt::format(R"(<a href="{}">{}</a>)", url_of(page), record.id.shown());
  for (const std::string& reason : words_of(member(metrics, "restart_reasons")))
    table.rows.push_back({id, "<b>RestartAnalysis</b>" + preformatted(reason)});
  if (const std::string failure = failure_html(metrics); !failure.empty())
    table.rows.push_back({id, failure});
}

std::optional<std::string> guards_html(const Record& record,
                                       const LogReader& reader,
                                       const StackWriter& stacks) {
  const Json guards = parse_loosely(record.payload);
  if (!guards.is_array()) return std::nullopt;
  HtmlTable table{"Guards", {"code", "user stack", "framework stack"}};
  for (const Json& guard : guards) {
    Words& row = table.rows.emplace_back();
    row.push_back(markup_escaped(text_at(guard, "code")));
    append(row, stack_cells(guard, reader, stacks));
  }
  return table.html();
}

}  // namespace optape
