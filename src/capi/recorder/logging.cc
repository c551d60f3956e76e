#include "capi/recorder/boundary.h"
#include "capi/recorder/call_log.h"
#include "capi/recorder/descriptions.h"
#include "capi/recorder/dumping.h"
#include "core/error.h"
#include "core/process.h"
#include "optape/optape.h"

using namespace optape;

namespace {

struct LoggedCall : ParsedCall {
  explicit LoggedCall(std::string_view text)
      : ParsedCall(text), defaults(unused_default_lines(call)) {}
  std::string defaults;
};

template <typename Make>
const char* kept_text(const Make& make) {
  thread_local std::string text;
  return guarded<const char*>(nullptr, [&] { return (text = make()).c_str(); });
}

std::string lines_of(Arguments values) {
  for_each_tensor(values, mark_if_unbacked);
  return log_lines(values);
}

}  // namespace

int64_t optape_log_level() { return guarded<int64_t>(OPTAPE_ERROR, log_level); }

const char* optape_variable(const char* name) {
  return kept_text([&] { return environment_value(name); });
}

const char* optape_format_call(const char* call, const void* const* buffers) {
  return kept_text([&] {
    auto& known = parsed<LoggedCall>(call);
    attach_buffers(known.tensors, buffers);
    return lines_of(known.call.arguments) + known.defaults;
  });
}

const char* optape_format_outcome(const char* outcome,
                                  const void* const* buffers) {
  return kept_text([&] {
    auto& known = parsed<ParsedOutcome>(outcome);
    attach_buffers(known.tensors, buffers);
    const List& results = known.outcome.results;
    return lines_of(
        {{"result", results.size() == 1 ? results[0] : Value{results}}});
  });
}
