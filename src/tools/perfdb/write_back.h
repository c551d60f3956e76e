#pragma once

#include <unordered_map>

#include "tools/perfdb/table.h"

namespace optape {

struct Measurement {
  double min_us = 0;
  double median_us = 0;
  double spread = 0;
  std::string engine;
  std::string host;
};

// Puts measurements into a database, or into a copy of it. Each goes to a
// journal at once and into its file with the rest of the table, so a kill loses
// nothing.
class WriteBack {
 public:
  // `run` tells this run's journal entries from those made with other flags.
  // Throws Error if another process is writing there.
  WriteBack(Path database, Path target, std::string run);

  // Takes over what an earlier run left in the copy. Throws Error if that has
  // rows which the database lacks.
  void open(const Table& table);
  bool was_measured(const std::string& key) const {
    return measured_.contains(key);
  }
  // What an interrupted run measured, without engine and host.
  std::optional<Measurement> resumed(const Table& table,
                                     const std::string& key) const;
  void add(const Table& table, const std::string& key,
           const Measurement& measurement);
  // Returns the number of rows in a copy whose duration is still the
  // original's.
  int64_t commit(const Table& table);
  // Copies the other files, and removes the journal.
  void finish();

  bool keeps_complete_rows = false;  // Even if an equal row was measured.

 private:
  Path target_of(const Path& file) const;
  uint64_t digest(const Table& table, const std::string& key) const;

  Path database_;
  Path target_;
  bool is_copy_;
  std::string run_;
  File journal_;
  std::unordered_map<uint64_t, Measurement> journaled_;
  std::unordered_map<std::string, Measurement> measured_;
};

}  // namespace optape
