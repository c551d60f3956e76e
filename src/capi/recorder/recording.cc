#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <mutex>
#include <nlohmann/json.hpp>
#include <string_view>

#include "capi/recorder/boundary.h"
#include "capi/recorder/descriptions.h"
#include "capi/recorder/dumping.h"
#include "capi/recorder/hook.h"
#include "capi/recorder/watch.h"
#include "core/call_json.h"
#include "core/text.h"
#include "optape/optape.h"
#include "tape/folder.h"
#include "tape/recorder.h"

namespace optape {
namespace {

std::atomic<int> forks = 0;

int64_t thread_id() {
  thread_local int64_t id = 0;
  thread_local int forks_seen = -1;
  if (forks_seen != forks) {
    forks_seen = forks;
    id = gettid();
  }
  return id;
}

struct ParsedSite {
  explicit ParsedSite(std::string_view text) : site(parse_site(text)) {}
  Site site;
};

struct ParsedAnnotation {
  explicit ParsedAnnotation(std::string_view text) {
    const Json json = Json::parse(text);
    annotation = {json.value("stray_writes", Words()), json.value("race", ""),
                  Numerics::parse(json.value("numerics", Words())),
                  json.value("concurrent", false)};
  }
  Annotation annotation;
};

ParsedCall& placed_call(const char* call, const char* site, int64_t step) {
  auto& known = parsed<ParsedCall>(call);
  Origin& origin = known.call.origin;
  origin.site = parsed<ParsedSite>(site != nullptr ? site : "{}").site;
  origin.thread = thread_id();
  origin.step = step;
  return known;
}

}  // namespace
}  // namespace optape

using namespace optape;

struct optape_recorder {
  // The recorder of this process.
  Recorder& own() { return *generation().recorder; }

  // What a fork does not inherit.
  struct Generation {
    std::unique_ptr<Recorder> recorder;
    int forks = 0;
    std::once_flag first_call = {};
    std::optional<DumpExporter> exporter = std::nullopt;
  };

  Generation& generation() {
    Generation* latest = current;
    if (latest->forks == forks) return *latest;
    // The parent's is left alone: it may hold the lock of a vanished thread.
    auto next = std::make_unique<Generation>();
    next->recorder = latest->recorder->successor();
    next->forks = forks;
    if (current.compare_exchange_strong(latest, next.get())) {
      latest = next.release();
    }
    return *latest;
  }

  void prepare_export() {
    if (!dumping || !dumping->exports) return;
    Generation& mine = generation();
    std::call_once(mine.first_call,
                   [&] { mine.exporter.emplace(dumping->tape); });
  }

  std::atomic<Generation*> current;
  std::optional<Dumping> dumping = std::nullopt;
  bool stops_on_nan = false;
  bool stops_on_infinity = false;
};

namespace {

template <typename Action>
int with_recorder(optape_recorder* recorder, Action action) {
  return guarded<int>(OPTAPE_ERROR, [&] {
    action(recorder->own());
    return OPTAPE_OK;
  });
}

optape_recorder* open_recorder(const Path& tape, const RecorderLimits& limits) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++forks; });
  auto recorder = std::make_unique<Recorder>(absolute(tape), limits);
  return new optape_recorder{
      new optape_recorder::Generation{std::move(recorder), forks}};
}

// Other processes stop recording too, so that they keep their last calls.
void stop(Recorder& recorder, const std::string& reason) {
  recorder.note({Event::kStopped, 0, 0, reason});
  recorder.close();
  if (exists(switch_path(recorder.tape())))
    File(switch_path(recorder.tape()), File::Mode::kUpdate)
        .write(0, std::string(1, '\0'));
  set_last_error(printable(reason).c_str());
}

int64_t begin_call(optape_recorder* recorder, const char* call,
                   const char* site, int64_t step, const void* const* buffers,
                   InputHashing hashing) {
  return guarded<int64_t>(OPTAPE_ERROR, [&] {
    ParsedCall& known = placed_call(call, site, step);
    if (recorder->dumping && !recorder->dumping->selects(known.call))
      return Recorder::kNotRecorded;
    recorder->prepare_export();
    if (attach_buffers(known.tensors, buffers)) {
      const int64_t token = recorder->own().begin(known.call, hashing);
      if (recorder->stops_on_nan) watch_inputs(token, known.call);
      return token;
    }
    Call partial = known.call;
    for_each_tensor(partial.arguments, mark_if_unbacked);
    return recorder->own().begin(partial);
  });
}

int add_note(optape_recorder* recorder, Event event, int64_t number,
             const char* text) {
  return with_recorder(recorder, [&](Recorder& own) {
    own.note({event, number, 0, text});
  });
}

}  // namespace

int optape_tape_create(const char* path) {
  return guarded<int>(OPTAPE_ERROR, [&] {
    create_tape(path);
    return OPTAPE_OK;
  });
}

optape_recorder* optape_recorder_open(const char* tape, int64_t max_size,
                                      int64_t max_tensor_size,
                                      int64_t keep_last) {
  return guarded<optape_recorder*>(nullptr, [&] {
    RecorderLimits limits;
    if (max_size > 0) limits.max_size = max_size;
    if (max_tensor_size > 0) limits.max_tensor_size = max_tensor_size;
    if (keep_last > 0) limits.keep_last = keep_last;
    return open_recorder(tape, limits);
  });
}

int optape_recorder_from_environment(optape_recorder** recorder) {
  *recorder = nullptr;
  return guarded<int>(OPTAPE_ERROR, [&] {
    if (std::optional<Dumping> dumping = Dumping::from_environment()) {
      *recorder = open_recorder(dumping->tape, dumping->limits);
      (*recorder)->dumping = std::move(dumping);
    }
    return OPTAPE_OK;
  });
}

int optape_wants_call(const optape_recorder* recorder, const char* call) {
  return guarded<int>(OPTAPE_ERROR, [&] {
    return !recorder->dumping ||
                   recorder->dumping->selects(parsed<ParsedCall>(call).call)
               ? 1
               : 0;
  });
}

int64_t optape_begin_call(optape_recorder* recorder, const char* call,
                          const char* site, int64_t step,
                          const void* const* buffers) {
  return begin_call(recorder, call, site, step, buffers, InputHashing::kNow);
}

int64_t optape_begin_lent_call(optape_recorder* recorder, const char* call,
                               const char* site, int64_t step,
                               const void* const* buffers) {
  return begin_call(recorder, call, site, step, buffers,
                    InputHashing::kInBackground);
}

int optape_check_inputs(optape_recorder* recorder, int64_t token,
                        const char* call, const void* const* buffers) {
  return with_recorder(recorder, [&](Recorder& own) {
    auto& known = parsed<ParsedCall>(call);
    if (attach_buffers(known.tensors, buffers))
      own.check_inputs(token, known.call);
  });
}

int optape_annotate_call(optape_recorder* recorder, int64_t token,
                         const char* annotation) {
  return with_recorder(recorder, [&](Recorder& own) {
    own.annotate(token, parsed<ParsedAnnotation>(annotation).annotation);
  });
}

int optape_end_call(optape_recorder* recorder, int64_t token,
                    const char* outcome, const void* const* buffers,
                    int64_t duration_ns) {
  return guarded<int>(OPTAPE_ERROR, [&] {
    Recorder& own = recorder->own();
    auto& known = parsed<ParsedOutcome>(outcome);
    if (!attach_buffers(known.tensors, buffers)) {
      Outcome partial = known.outcome;
      for_each_outcome_tensor(partial, mark_if_unbacked);
      own.end(token, partial, duration_ns);
      return OPTAPE_OK;
    }
    own.end(token, known.outcome, duration_ns);
    if (!recorder->stops_on_nan) return OPTAPE_OK;
    const std::optional<std::string> reason =
        watch_outputs(token, known.outcome, recorder->stops_on_infinity);
    if (reason) stop(own, *reason);
    return reason ? OPTAPE_STOPPED : OPTAPE_OK;
  });
}

int optape_stop_on(optape_recorder* recorder, int infinity) {
  recorder->stops_on_nan = true;
  recorder->stops_on_infinity = infinity != 0;
  return OPTAPE_OK;
}

int optape_fail_call(optape_recorder* recorder, int64_t token,
                     const char* exception, int64_t duration_ns) {
  return with_recorder(recorder, [&](Recorder& own) {
    own.end(token, {}, duration_ns, exception);
  });
}

int optape_list_call(optape_recorder* recorder, const char* call,
                     const char* site, int64_t step, const char* outcome,
                     int64_t duration_ns) {
  return with_recorder(recorder, [&](Recorder& own) {
    own.list(placed_call(call, site, step).call,
             parsed<ParsedOutcome>(outcome).outcome, duration_ns);
  });
}

int optape_mark_boundary(optape_recorder* recorder, int kind,
                         int64_t module_call, const char* module,
                         const char* tensors, const void* const* buffers) {
  return with_recorder(recorder, [&](Recorder& own) {
    if (kind < 0 || kind > static_cast<int>(Boundary::Kind::kGradients))
      throw InvalidCall("{} is no kind of boundary", kind);
    auto& known = parsed<ParsedOutcome>(tensors);
    const bool is_backed = attach_buffers(known.tensors, buffers);
    Boundary boundary{static_cast<Boundary::Kind>(kind), module_call, module,
                      thread_id(), known.outcome.writes};
    if (!is_backed) for_each_tensor(boundary.tensors, mark_if_unbacked);
    own.mark(boundary);
  });
}

int optape_set_rank(optape_recorder* recorder, int64_t rank) {
  return with_recorder(recorder, [&](Recorder& own) { own.set_rank(rank); });
}

int optape_note(optape_recorder* recorder, const char* text) {
  return add_note(recorder, Event::kNote, 0, text);
}

int optape_note_termination(optape_recorder* recorder, int64_t process) {
  return add_note(recorder, Event::kTerminated, process, "");
}

int optape_note_python(optape_recorder* recorder, const char* executable) {
  return add_note(recorder, Event::kPython, 0, executable);
}

int optape_recorder_close(optape_recorder* recorder) {
  return with_recorder(recorder, [&](Recorder& own) {
    const std::optional<DumpExporter>& exporter =
        recorder->generation().exporter;
    if (const std::optional<std::string> reason =
            recorder->stops_on_infinity ? end_watch() : std::nullopt)
      own.note({Event::kStopped, 0, 0, *reason});
    if (own.close() && exporter) exporter->finish();
  });
}

void optape_recorder_free(optape_recorder* recorder) {
  if (recorder == nullptr) return;
  optape_recorder_close(recorder);
  if (recorder->current.load()->forks == forks) delete recorder->current.load();
  delete recorder;
}

int optape_hook_holding(optape_recorder* recorder, const void* elements,
                        const void* storage) {
  return static_cast<int>(
      recorder->own().holding_of(static_cast<const std::byte*>(elements),
                                 reinterpret_cast<uint64_t>(storage)));
}

int optape_hook_hold(optape_recorder* recorder, const void* storage) {
  return with_recorder(recorder, [&](Recorder& own) {
    own.hold(reinterpret_cast<uint64_t>(storage));
  });
}

int optape_hook_release(optape_recorder* recorder, const void* storage,
                        int is_readable) {
  return with_recorder(recorder, [&](Recorder& own) {
    own.release(reinterpret_cast<uint64_t>(storage), is_readable != 0);
  });
}

int optape_hook_confirm(optape_recorder* recorder) {
  return with_recorder(recorder, [](Recorder& own) { own.confirm(); });
}

int optape_hook_read_devices_with(
    optape_recorder* recorder,
    const void* (*fingerprints)(const void*, int64_t, int64_t),
    const void* (*copy)(const void*, const int64_t*, int64_t)) {
  return with_recorder(recorder, [&](Recorder& own) {
    own.read_devices_with({fingerprints, copy});
  });
}

int64_t optape_hook_time_of_threads(const int64_t* ids, int64_t count) {
  int64_t total = 0;
  for (const int64_t id : std::span(ids, count)) {
    // This is how Linux numbers a thread's clock. Unlike pthread_getcpuclockid,
    // it is safe for a thread that has just ended.
    const auto clock = static_cast<clockid_t>(~id * 8 + 6);
    timespec time{};
    if (clock_gettime(clock, &time) == 0)
      total += time.tv_sec * 1'000'000'000 + time.tv_nsec;
  }
  return total;
}
