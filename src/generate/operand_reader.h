#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/call.h"
#include "core/text.h"
#include "formats/archive.h"
#include "formats/operand.h"

namespace optape {

// What --parameters=[scope=]path says.
struct ParameterFile {
  std::string scope;
  Path path;

  static ParameterFile parse(const std::string& text);
};

// Reads the values of --input or --expected_output, as docs/run-module.md
// describes them, and keeps its place in each file between them.
class OperandReader {
 public:
  // `flag` names the values in messages.
  OperandReader(std::string flag, std::vector<ParameterFile> parameters);

  // Values beyond the end of `slots` are read as `rest`.
  Operands read(const Words& texts, const std::vector<Slot>& slots, Slot rest);

 private:
  Slot next_slot() const;
  void add(Operand operand);
  void read_one(std::string_view text);
  Array read_tensor(std::string_view text);
  Array read_stored(std::string_view reference,
                    const std::optional<ArrayType>& type);
  std::optional<Array> read_named(const std::string& reference,
                                  const std::optional<ArrayType>& type);
  Cursor& cursor_for(std::string_view reference);

  std::string flag_;
  std::vector<ParameterFile> parameters_;
  std::map<std::string, Cursor> cursors_;
  std::vector<Slot> slots_;
  Slot rest_ = Slot::kAny;
  Operands operands_;
};

// The values of --attr NAME=VALUE. A value may also be a tensor, as --input
// takes it. Of two with one name the last holds. Throws UsageError.
Arguments parse_attributes(const Words& texts);

}  // namespace optape
