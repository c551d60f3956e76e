#pragma once

#include "sources/source.h"
#include "verify/verifier.h"

namespace optape {

// One run of a call on an engine, and the way in which it failed.
struct Trial {
  enum class Way : uint8_t {
    kPass,
    kUndecided,
    kWrongValue,
    kNonFinite,
    kFault,
    kCrash,
    kHang,
    kException,
  };

  Way way = Way::kUndecided;
  std::string detail;  // Its message, without what follows from sizes.
  Judgement judgement;
  Execution execution;

  bool has_failed() const { return way > Way::kUndecided; }
  bool fails_like(const Trial& other) const;
};

// "wrong value", "crash" and so on.
std::string_view name_of(Trial::Way way);

Trial try_call(Verifier& verifier, Engine& engine, const Call& call);

// The call of this id, with its inputs and any outputs loaded. Throws Error.
Call load_call(const Source& source, const std::string& id);

// The call, ready to have its inputs changed. Its outcome keeps only its types,
// which some bindings ask for.
Call for_variants(Call call);

// Messages that differ only in sizes are equal after this.
std::string without_numbers(std::string text);

// PyTorch, on the device of the call.
std::string recorded_engine(const Call& call);

// The call with the outputs of the trial, or unfinished as it was left.
Call as_tried(Call call, const Trial& trial);

}  // namespace optape
