#pragma once

#include <map>

#include "report/report_folder.h"
#include "tools/compile_trace/pages/pages.h"

// The files that are made of a log's listings, once it has been read. `prefix`
// leads from the top of the report to the log's folder.

namespace optape {

// By directory and name: the last file with such a payload.
using PayloadFiles = std::map<std::string, std::map<std::string, std::string>>;

// compile_directory.json, as tlparse has it.
void write_directory(const std::vector<Listing>& listings,
                     const std::string& prefix, ReportFolder& report);

// graphs.html, if there is any graph.
void write_graphs_page(const std::vector<Listing>& listings,
                       const std::string& prefix, ReportFolder& report);

// One for each compile id. Returns their names.
Words write_provenance_pages(const std::vector<Listing>& listings,
                             PayloadFiles sources, const std::string& prefix,
                             ReportFolder& report);

}  // namespace optape
