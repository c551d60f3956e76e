#pragma once

#include <string>
#include <vector>

#include "core/value.h"
#include "formats/array.h"

namespace optape {

// What a parameter of a function takes.
enum class Slot : uint8_t {
  kI32,
  kI64,
  kF32,
  kF64,
  kReference,  // A tensor, storage or null.
  kAny,        // That, or a number, which is typed by how it is written.
};

// The element type of a slot up to kF64.
DType dtype_of(Slot slot);

// An argument or a result of a function that is called from the command line.
struct Operand {
  enum class Form : uint8_t {
    kNull,
    kScalar,  // An array of rank 0.
    kTensor,
    kStorage,  // Written as &TENSOR: memory for the callee to write.
    kOther,    // A list or another object of IREE's, known only as `text`.
  };

  Form form = Form::kNull;
  Array array = {};
  std::string text = {};
  bool is_blank = false;  // It was given as a type, without elements.

  static Operand of(const Value& value);
  // Throws InvalidCall for what a Call cannot hold.
  Value to_value() const;

  bool has_elements() const {
    return form != Form::kNull && form != Form::kOther;
  }
  // How a value that it is compared with has to be read.
  Slot slot() const;
  // "f32", "hal.buffer_view", ...
  std::string kind() const;
  // As iree-run-module prints it, without the last newline.
  std::string format(int64_t element_budget) const;
};
using Operands = std::vector<Operand>;

// Does what --output=`target` says, and returns what is to be printed.
std::string write_operand(const Operand& operand, const std::string& target,
                          int64_t element_budget);

}  // namespace optape
