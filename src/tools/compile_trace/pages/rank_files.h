#pragma once

#include "report/report_folder.h"
#include "tools/compile_trace/log/trace.h"

namespace optape {

// The content of a rank's collectives_parity.json.
std::string parity_json(const Trace& trace);

// Writes the files that merge all ranks' schedules and estimates, unless they
// would be empty. Returns their names.
Words write_rank_files(const std::vector<Trace>& traces, ReportFolder& report);

}  // namespace optape
