#include "tools/compile_trace/pages/log_pages.h"

#include <ctime>

#include "core/error.h"
#include "report/assets.h"
#include "report/template.h"
#include "tools/compile_trace/assets.h"
#include "tools/compile_trace/log/digest.h"
#include "tools/compile_trace/log/vllm.h"
#include "tools/compile_trace/pages/export_problems.h"
#include "tools/compile_trace/pages/listing_files.h"
#include "tools/compile_trace/pages/metrics_page.h"

namespace optape {
namespace {

bool is_saved_as_text(const std::string& kind) {
  static const std::set<std::string> kinds = {"dynamo_output_graph",
                                              "dynamo_cpp_guards_str",
                                              "aot_joint_graph",
                                              "aot_forward_graph",
                                              "aot_backward_graph",
                                              "aot_inference_graph",
                                              "inductor_pre_grad_graph",
                                              "inductor_post_grad_graph",
                                              "compiled_autograd_graph",
                                              "optimize_ddp_split_graph",
                                              "graph_dump"};
  return kinds.contains(kind);
}

// Kinds that need no file of their own.
bool is_understood(const std::string& kind) {
  static const std::set<std::string> kinds = {
      "",
      "describe_storage",
      "describe_tensor",
      "describe_source",
      "guard_added",
      "expression_created",
      "missing_fake_kernel",
      "mismatched_fake_kernel",
      "propagate_real_tensors_provenance",
      "exported_program"};
  return kinds.contains(kind);
}

bool is_graph(const Record& record) {
  const std::string name = record.name();
  return record.kind == "graph_dump" || name.ends_with("_graph") ||
         name.ends_with("_code") || name.ends_with("_split_child") ||
         name == "exported_program" || name == "dynamo_cpp_guards_str";
}

int this_year() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  return gmtime_r(&now, &parts)->tm_year + 1900;
}

class LogPages {
 public:
  LogPages(const LogFile& log, const TraceOptions& options,
           ReportFolder& report, Trace& trace)
      : options_(options),
        report_(report),
        trace_(trace),
        prefix_(log.folder.empty() ? "" : log.folder + "/"),
        copy_(options.is_export ? Appender() : open("raw.log")),
        events_(options.is_export ? Appender() : open("chromium_events.json")),
        envelopes_(options.is_export ? Appender() : report.open_scratch()),
        reader_(log.path, [this](std::string_view text) { copy_.add(text); }),
        digest_(trace, reader_),
        pieces_(trace),
        problems_(reader_, contents_.stacks) {}

  Contents write(const std::function<void(Json&)>& on_event) {
    events_.add("[");
    for (Record record; reader_.next(record);) {
      ++trace_.records;
      if (!rank_) rank_ = record.rank;
      if (record.rank && record.rank != rank_) {
        reader_.losses.add(Loss::kOtherRank, record.line);
        if (record.kind != "chromium_event") add_envelope(record, "");
        continue;
      }
      trace_.processes.insert(record.process);
      if (options_.needs_compile_ids && !record.id.is_known() &&
          record.envelope.contains("stack"))
        throw Error("{}:{}: the {} record has no compile id", trace_.source,
                    record.line, record.name());
      pieces_.add(record);
      if (record.kind == "chromium_event")
        add_event(record, on_event);
      else
        add(record);
    }
    finish();
    return std::move(contents_);
  }

 private:
  Appender open(const std::string& name) {
    return report_.open(prefix_ + name);
  }

  void write_file(const std::string& name, std::string_view text) {
    report_.write(prefix_ + name, text);
  }

  Listing& listing(const CompileId& id) {
    const auto [entry, is_new] =
        listings_.try_emplace(id.shown(), contents_.listings.size());
    if (is_new) contents_.listings.push_back({id});
    return contents_.listings[entry->second];
  }

  void add_event(const Record& record,
                 const std::function<void(Json&)>& on_event) {
    listing(record.id);
    Json event = parse_loosely(record.payload);
    if (!event.is_object())
      return reader_.losses.add(Loss::kBadPayload, record.line);
    digest_.add_event(record, event);
    events_.add(std::exchange(event_separator_, ",\n"));
    events_.add(dump(event));
    if (on_event) on_event(event);
  }

  void add(const Record& record) {
    digest_.add(record);
    listing(record.id);
    if (record.envelope.contains("stack"))
      contents_.strays.add(reader_.stack_of(member(record.envelope, "stack")),
                           record.id);
    if (std::optional<ExportProblems::Problem> problem = problems_.add(record))
      add_problem(record, std::move(*problem));
    std::string saved;
    // tlparse drops this record, so a number now would shift all of its names.
    if (rank_ && !record.rank && record.name() == "torch_version")
      late_ = record;
    else if (!options_.is_export)
      saved = add_files(record);
    else if (record.kind == "exported_program")
      saved = save(record, record.kind, "txt", record.payload).path;
    if (saved.empty() && !record.payload.empty() &&
        (!options_.is_export || !is_saved_as_text(record.kind)))
      saved = save_payload(record);
    if (!saved.empty()) sources_[record.id.directory()][record.name()] = saved;
    add_envelope(record, saved);
  }

  void add_problem(const Record& record, ExportProblems::Problem problem) {
    if (!problem.page.empty())
      problem.finding.page =
          prefix_ + save_page(record, "symbolic_guard_information",
                              problem.page, options_.is_export)
                        .path;
    trace_.findings.push_back(std::move(problem.finding));
  }

  std::string save_payload(const Record& record) {
    std::string path = fmt::format("payloads/{}.txt", record.md5);
    if (!report_.has(prefix_ + path)) write_file(path, record.payload);
    return path;
  }

  Artifact& list(const Record& record, Artifact artifact) {
    artifact.subgraph = text_at(record.envelope, "subgraph_name");
    artifact.vllm_piece = pieces_.label();
    if (artifact.subgraph.empty()) artifact.subgraph = pieces_.label();
    if (is_graph(record) && !record.payload.empty()) {
      // A page from file:// can load scripts, and no other file.
      const std::string path = fmt::format("graphs/{}.js", record.md5);
      artifact.text = record.md5;
      if (!report_.has(prefix_ + path))
        write_file(path, fmt::format("loadedGraph(\"{}\",{});\n", record.md5,
                                     dump(record.payload)));
      if (record.name().starts_with("vllm_post_grad."))
        artifact.previous = std::exchange(last_pass_, record.md5);
      if (record.name() == "before_post_grad_graph") last_pass_ = record.md5;
    }
    return listing(record.id).artifacts.emplace_back(std::move(artifact));
  }

  // A file that tlparse lacks takes no number, and is named by its line.
  Artifact& save(const Record& record, const std::string& stem,
                 std::string_view extension, std::string_view text,
                 bool is_numbered = true) {
    const std::string name =
        fmt::format("{}_{}{}.{}", safe_name(stem), is_numbered ? "" : "line_",
                    is_numbered ? next_number_ : record.line, extension);
    const std::string path = record.id.directory() + "/" + name;
    write_file(path, text);
    return list(record, {name, path, is_numbered ? next_number_++ : -1,
                         CacheCounts().count(name)});
  }

  Artifact& save_page(const Record& record, const std::string& stem,
                      const std::string& body, bool is_numbered = true) {
    return save(record, stem, "html",
                page_around(record.id.shown() + " " + stem, "../", body),
                is_numbered);
  }

  // Returns the file that holds the payload as it is, if any does.
  std::string add_files(const Record& record) {
    const std::string& kind = record.kind;
    const Json& metadata = record.metadata();
    if (is_saved_as_text(kind))
      return save(record, record.name(), "txt", record.payload).path;
    if (kind == "optimize_ddp_split_child")
      return save(record, kind + "_" + text_at(metadata, "name"), "txt",
                  record.payload)
          .path;
    if (kind == "artifact" || kind == "memoizer_artifacts")
      return add_artifact(record);
    if (kind == "inductor_output_code") {
      const std::string file = Path(text_at(metadata, "filename")).stem();
      const std::string stem = file.empty() ? kind : kind + "_" + file;
      if (options_.writes_plain_code)
        return save(record, stem, "txt", record.payload).path;
      save_page(record, stem, code_html(record.payload));
    } else if (kind == "dynamo_guards") {
      if (const auto html = guards_html(record, reader_, contents_.stacks))
        save_page(record, kind, *html);
      else
        reader_.losses.add(Loss::kBadPayload, record.line);
    } else if (kind.find("compilation_metrics") != std::string::npos) {
      add_metrics(record);
    } else if (MetricsPage::takes(kind)) {
      metrics_[record.id.spelled()].add(record, reader_, contents_.stacks);
    } else if (kind == "link") {
      list(record, {record.name(), text_at(metadata, "url"), next_number_++})
          .is_link = true;
    } else if (kind == "dump_file") {
      const std::string path = dump_file_path(record.name());
      write_file(path,
                 page_around(record.name(), "../", code_html(record.payload)));
      contents_.stacks.add_dump(record.name());
      list(record, {Path(path).filename(), path, next_number_++});
    } else if (kind == "dynamo_start") {
      add_start(record);
    } else {
      add_other(record);
    }
    return "";
  }

  void add_other(const Record& record) {
    if (!record.payload.empty())
      list(record, {record.kind, save_payload(record)});
    if (is_understood(record.kind)) return;
    ++trace_.unknown_kinds[record.kind];
    if (options_.is_verbose)
      fmt::print(stderr, "optape: {}:{}: unknown kind {}\n",
                 printable(trace_.source), record.line, printable(record.kind));
  }

  std::string add_artifact(const Record& record) {
    const std::string name = record.name();
    const std::string encoding = record.kind == "artifact"
                                     ? text_at(record.metadata(), "encoding")
                                     : "json";
    if (encoding == "string")
      return save(record, name, "txt", record.payload).path;
    if (encoding != "json") {
      reader_.losses.add(Loss::kBadEncoding, record.line);
      return "";
    }
    if (name == "vllm_piecewise_compile_start") last_pass_.clear();
    Artifact& artifact =
        save(record, name, "json",
             reformat_json(record.payload, 2).value_or(record.payload));
    if (name == "inductor_provenance_tracking_kernel_stack_traces") {
      artifact.readable =
          artifact.path.substr(0, artifact.path.rfind('.')) + "_readable.html";
      artifact.number = next_number_++;
      write_file(
          artifact.readable,
          page_around("Kernel stack traces", "../",
                      kernel_stacks_html(parse_loosely(record.payload))));
    }
    return artifact.path;
  }

  void add_start(const Record& record) {
    Stack stack = reader_.stack_of(member(record.metadata(), "stack"));
    while (!stack.empty() && stack.back().file.ends_with("convert_frame.py"))
      stack.pop_back();
    contents_.starts.add(stack, record.id);
    metrics_[record.id.spelled()].stack = contents_.stacks.stack(stack, "../");
  }

  void add_metrics(const Record& record) {
    // A page lists only the files since the last such page. With all of them,
    // an id that is compiled many times would fill the disk.
    Listing& all = listing(record.id);
    const auto first =
        std::exchange(all.listed_in_metrics, std::ssize(all.artifacts) + 1);
    const std::string body = metrics_[record.id.spelled()].body(
        record.metadata(), std::span(all.artifacts).subspan(first));
    metrics_.erase(record.id.spelled());
    add_failures(failures_, record,
                 save_page(record, record.kind, body,
                           record.kind.ends_with("compilation_metrics"))
                     .path);
  }

  void add_envelope(const Record& record, const std::string& payload_file) {
    const std::string& time = record.time;
    Json added = {
        {"timestamp", fmt::format("{}-{}-{}T{}Z", year_, time.substr(0, 2),
                                  time.substr(2, 2), time.substr(5))},
        {"thread", record.process},
        {"pathname", record.source_file},
        {"lineno", record.source_line}};
    if (!payload_file.empty()) added["payload_filename"] = payload_file;
    std::string line = dump(record.envelope);
    line.back() = record.envelope.empty() ? ' ' : ',';
    envelopes_.add(line.append(dump(added), 1).append("\n"));
  }

  void finish() {
    if (late_) add_files(*late_);
    digest_.finish();
    trace_.losses = reader_.losses;
    write_file("optape.css",
               std::string(assets::report_css).append(assets::trace_css));
    write_file("optape.js", assets::pages_js);
    write_graphs_page(contents_.listings, prefix_, report_);
    if (options_.is_export) return;
    copy_.flush();
    events_.add("]\n");
    events_.flush();
    write_envelopes();
    write_directory(contents_.listings, prefix_, report_);
    write_file(
        "failures_and_restarts.html",
        page_around("Failures and restarts", "",
                    render(assets::failures_html, {{"any", !failures_.empty()},
                                                   {"rows", failures_}})));
    append(contents_.files,
           {"failures_and_restarts.html", "chromium_events.json",
            "compile_directory.json", "raw.jsonl", "raw.log"});
    if (options_.writes_provenance)
      append(contents_.files,
             write_provenance_pages(contents_.listings, std::move(sources_),
                                    prefix_, report_));
  }

  void write_envelopes() {
    Appender file = open("raw.jsonl");
    file.add(R"({"string_table":[)");
    int64_t next = 0;
    for (const auto& [number, text] : reader_.strings()) {
      for (; next < number; ++next) file.add(next == 0 ? "null" : ",null");
      file.add(next++ == 0 ? "" : ",");
      file.add(dump(text));
    }
    file.add("]}\n");
    file.add_all(envelopes_);
    file.flush();
  }

  const TraceOptions& options_;
  ReportFolder& report_;
  Trace& trace_;
  const std::string prefix_;
  const int year_ = this_year();
  Appender copy_;
  Appender events_;
  Appender envelopes_;
  const char* event_separator_ = "\n";
  RecordReader reader_;
  Digest digest_;
  VllmPieces pieces_;
  Contents contents_;
  ExportProblems problems_;

  int64_t next_number_ = 0;
  std::optional<int64_t> rank_;
  std::optional<Record> late_;
  std::string last_pass_;
  std::map<std::string, size_t> listings_;
  std::map<std::string, MetricsPage> metrics_;
  PayloadFiles sources_;
  Json failures_ = Json::array();
};

}  // namespace

Contents write_log_pages(const LogFile& log, const TraceOptions& options,
                         ReportFolder& report, Trace& trace,
                         const std::function<void(Json&)>& on_event) {
  return LogPages(log, options, report, trace).write(on_event);
}

}  // namespace optape
