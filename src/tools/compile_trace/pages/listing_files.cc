#include "tools/compile_trace/pages/listing_files.h"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "report/template.h"
#include "tools/compile_trace/assets.h"

namespace optape {

void write_directory(const std::vector<Listing>& listings,
                     const std::string& prefix, ReportFolder& report) {
  Appender file = report.open(prefix + "compile_directory.json");
  const char* separator = "";
  file.add("{");
  for (const Listing& one : listings) {
    Json artifacts = Json::array();
    for (const Artifact& artifact : one.artifacts) {
      if (artifact.number < 0) continue;
      artifacts.push_back(
          {{"name", artifact.name},
           {"number", artifact.number},
           {"readable_url",
            artifact.readable.empty() ? Json() : Json(artifact.readable)},
           {"suffix", artifact.mark},
           {"url", artifact.path}});
    }
    file.add(fmt::format("{}\n\"{}\": {}", std::exchange(separator, ","),
                         one.id.shown(), dump({{"artifacts", artifacts}}, 2)));
  }
  file.add("\n}\n");
  file.flush();
}

void write_graphs_page(const std::vector<Listing>& listings,
                       const std::string& prefix, ReportFolder& report) {
  Json options;
  for (const Listing& one : listings) {
    for (const Artifact& artifact : one.artifacts) {
      if (artifact.text.empty()) continue;
      options.push_back({{"text", artifact.text},
                         {"url", url_of(artifact.path)},
                         {"id", one.id.shown()},
                         {"name", artifact.name}});
    }
  }
  if (options.empty()) return;
  report.write(prefix + "graphs.js", assets::graphs_js);
  report.write(
      prefix + "graphs.html",
      page_around("Search and compare graphs", "",
                  render(assets::graphs_html, {{"options", options}}), true));
}

Words write_provenance_pages(const std::vector<Listing>& listings,
                             PayloadFiles sources, const std::string& prefix,
                             ReportFolder& report) {
  std::set<std::string> directories;
  for (const Listing& one : listings) directories.insert(one.id.directory());
  for (const auto& [directory, files] : sources) directories.insert(directory);
  Words names;
  for (const std::string& directory : directories) {
    std::map<std::string, std::string>& files = sources[directory];
    const auto text_of = [&](const char* name, const char* older = "") {
      return report.read(prefix + files[files.contains(name) ? name : older]);
    };
    Provenance provenance{
        text_of("before_pre_grad_graph", "inductor_pre_grad_graph"),
        text_of("after_post_grad_graph", "inductor_post_grad_graph"),
        text_of("inductor_output_code"), text_of("inductor_aot_wrapper_code"),
        text_of("inductor_provenance_tracking_node_mappings")};
    provenance.trim_code();
    const std::string name =
        fmt::format("provenance_tracking_{}.html", directory);
    report.write(prefix + name, page_around("Provenance of " + directory, "",
                                            provenance_html(provenance), true));
    names.push_back(name);
  }
  return names;
}

}  // namespace optape
