#include "tools/compile_trace/pages/metrics_page.h"

#include <fmt/core.h>

#include "report/report_folder.h"
#include "report/template.h"
#include "tools/compile_trace/assets.h"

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

// The user's stack, and the framework's.
Words stack_cells(const Json& owner, const RecordReader& reader,
                  const StackWriter& stacks) {
  const auto stack_at = [&](const char* key) {
    return stacks.stack(reader.stack_of(member(owner, key)), "../");
  };
  const std::string framework = stack_at("stack");
  return {stack_at("user_stack"),
          framework.empty()
              ? ""
              : render(assets::folded_html,
                       {{"summary", "show"}, {"html", framework}})};
}

// Null if the compile did not fail.
Json failure_of(const Json& metrics) {
  const std::string type = text_at(metrics, "fail_type");
  if (type.empty()) return nullptr;
  const Frame place = {text_at(metrics, "fail_user_frame_filename"),
                       integer_at(metrics, "fail_user_frame_lineno")};
  return {{"type", type},
          {"place", place_text(place)},
          {"reason", text_at(metrics, "fail_reason")}};
}

}  // namespace

bool MetricsPage::takes(const std::string& kind) {
  return row_kinds().contains(kind);
}

void MetricsPage::add(const Record& record, const RecordReader& reader,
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
                              std::span<const Artifact> files) const {
  std::string tables;
  for (const auto& [kind, table] : tables_) tables += table.html();
  return render(assets::metrics_html,
                {{"failure", failure_of(metrics)},
                 {"restarts", words_of(member(metrics, "restart_reasons"))},
                 {"files", artifacts_html(files, "../")},
                 {"stack", stack},
                 {"tables", tables + members_html("Metrics", metrics)}});
}

void add_failures(Json& rows, const Record& record, const std::string& page) {
  const auto add = [&](Json row) {
    row.update({{"url", url_of(page)}, {"id", record.id.shown()}});
    rows.push_back(std::move(row));
  };
  const Json& metrics = record.metadata();
  for (const std::string& reason : words_of(member(metrics, "restart_reasons")))
    add({{"type", "RestartAnalysis"}, {"reason", reason}});
  if (const Json failure = failure_of(metrics); !failure.is_null())
    add(failure);
}

std::optional<std::string> guards_html(const Record& record,
                                       const RecordReader& reader,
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
