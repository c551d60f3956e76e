#pragma once

#include "sources/source.h"
#include "tools/perfdb/table.h"

namespace optape {

struct RebuiltRow {
  // Opaque for a kernel or a form that is not modelled, and damaged for a row
  // that is invalid; the remark says why.
  Call call;
  double operations = 0;  // With no saving for a causal mask.
  double bytes = 0;       // Of the recorded inputs and outputs.
  Words overridden;       // The overrides that it had a use for.
};

// `overrides` replace attributes that would be assumed.
RebuiltRow rebuild_row(const Table& table, int64_t row,
                       const Arguments& overrides = {});

// "Add.csv:2", for a table within `database`.
std::string row_id(const Path& database, const Table& table, int64_t row);

// A CSV file, or a folder with some; else null.
std::unique_ptr<Source> open_database(const Path& path);

}  // namespace optape
