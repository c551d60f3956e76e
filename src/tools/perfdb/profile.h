#pragma once

#include "jobs/export/calls.h"

// Making a database of what a profiler or a tape measured.

namespace optape {

// `profile` is a kernel_details or op_summary file, or a folder with some. The
// count is of rows. Throws UsageError where a file exists, unless it
// `overwrites`.
Exported import_profile(const Path& profile, const Path& folder,
                        bool overwrites);

Exported export_database(const Source& source, const CallSelection& selection,
                         const Path& folder, bool overwrites);

}  // namespace optape
