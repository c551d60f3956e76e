#include <nlohmann/json.hpp>

#include "capi/recorder/boundary.h"
#include "core/call_json.h"
#include "report/test.h"

using namespace optape;

// This is `optape test` for optape.testing.assert_matches, and no part of the
// public API. The kernel lives in the caller's process, so `start` forks the
// workers from there. It leaves `process` as it is if it fails.
extern "C" __attribute__((visibility("default"))) const char* optape_test(
    const char* request,
    void (*start)(int own_end, int other_end, int* process)) {
  thread_local std::string answer;
  return guarded<const char*>(nullptr, [&] {
    const Json json = Json::parse(request);
    TestOptions options;
    SubjectOptions& subject = options.subject;
    subject.path = json.at("module");
    subject.device = json.at("device");
    subject.seed = options.search.seed = json.at("seed");
    subject.judging.numerics = json.at("numerics");
    subject.judging.worker.timeout_seconds = json.at("timeout");
    subject.judging.worker.start = [start](int own_end, int other_end) {
      int process = -1;
      start(own_end, other_end, &process);
      if (process < 0) throw Unavailable("a worker could not be started");
      return process;
    };
    options.search.dtypes = json.at("dtypes");
    options.search.tries_huge = json.at("huge");
    options.probe = json.at("probe");
    TestResults test = test_kernel(options);
    const Gate gate;
    gate.note_coverage(test.results);
    const auto repeat = [](const CallResult& call) {
      return fmt::format("add probe=\"{}\"", call.probe);
    };
    answer = dump({{"is_accepted", gate.accepts(test.results)},
                   {"has_warnings", !test.bugs.empty()},
                   {"text", test_as_text(test, false, repeat)}});
    return answer.c_str();
  });
}
