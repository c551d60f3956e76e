/* The C API of optape: record calls, read them back, and judge an output.
 *
 * Calls are described in JSON, as docs/c-api.md sets out. Their elements travel
 * apart, in an array of pointers: one for each tensor that is not "absent", in
 * the order in which the tensors appear in the description.
 *
 * A function that fails returns NULL or OPTAPE_ERROR, and optape_last_error
 * says why. All functions are thread-safe. */

#ifndef OPTAPE_OPTAPE_H_
#define OPTAPE_OPTAPE_H_

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): this is C. */

#ifdef __cplusplus
extern "C" {
#endif

#define OPTAPE_API __attribute__((visibility("default")))

enum {
  OPTAPE_OK = 0,
  OPTAPE_STOPPED = 1,       /* See optape_stop_on. */
  OPTAPE_NOT_RECORDED = -1, /* A token of a recorder that has stopped. */
  OPTAPE_ERROR = -2
};

OPTAPE_API const char* optape_version(void);

/* The cause of this thread's last failure. */
OPTAPE_API const char* optape_last_error(void);

/* Recording. */

struct optape_recorder;

/* Makes a tape in a folder that holds none. */
OPTAPE_API int optape_tape_create(const char* path);

/* Records this process to an existing tape. A forked child may go on using the
 * recorder, and gets a stream of its own. A limit of 0 means its default. */
OPTAPE_API struct optape_recorder* optape_recorder_open(const char* tape,
                                                        int64_t max_size,
                                                        int64_t max_tensor_size,
                                                        int64_t keep_last);

/* For a library: opens the recorder that the environment asks for, through
 * `optape run` or OPTAPE_LOGLEVEL=10. It is NULL where none is wanted. */
OPTAPE_API int optape_recorder_from_environment(
    struct optape_recorder** recorder);

/* 0 if the environment's globs leave the call out, as optape_begin_call will.
 */
OPTAPE_API int optape_wants_call(const struct optape_recorder* recorder,
                                 const char* call);

/* Call before the kernel starts. Returns, once the inputs are on file, a token
 * for optape_end_call or optape_fail_call. `site` may be NULL. A full disk is
 * no failure: recording stops, and the loss is written to the tape. */
OPTAPE_API int64_t optape_begin_call(struct optape_recorder* recorder,
                                     const char* call, const char* site,
                                     int64_t step, const void* const* buffers);

/* The same, and faster, for a kernel that writes none of its inputs. They must
 * stay valid and unchanged until the call ends or the recorder is closed: large
 * ones that are on file already are hashed while the kernel runs. */
OPTAPE_API int64_t optape_begin_lent_call(struct optape_recorder* recorder,
                                          const char* call, const char* site,
                                          int64_t step,
                                          const void* const* buffers);

/* Optional, once the kernel has run and before optape_end_call. Takes the call
 * and its buffers as optape_begin_call did. The call fails if an input has
 * changed that is not listed as "written". */
OPTAPE_API int optape_check_inputs(struct optape_recorder* recorder,
                                   int64_t token, const char* call,
                                   const void* const* buffers);

/* Optional, before optape_end_call: adds what the caller saw while the kernel
 * ran, such as a write past its output or another thread at work. */
OPTAPE_API int optape_annotate_call(struct optape_recorder* recorder,
                                    int64_t token, const char* annotation);

OPTAPE_API int optape_end_call(struct optape_recorder* recorder, int64_t token,
                               const char* outcome, const void* const* buffers,
                               int64_t duration_ns);

/* Ends a call that threw. */
OPTAPE_API int optape_fail_call(struct optape_recorder* recorder, int64_t token,
                                const char* exception, int64_t duration_ns);

/* Lists a call that has returned, such as a view, at once and without data. */
OPTAPE_API int optape_list_call(struct optape_recorder* recorder,
                                const char* call, const char* site,
                                int64_t step, const char* outcome,
                                int64_t duration_ns);

/* Stores the tensors at the edge of a module's call, for `optape diff`. `kind`
 * is 0 as the call begins, 1 as it ends, and 2 for gradients. `module_call`
 * counts such calls from 1, `module` is a path such as "layers.0.mlp", and
 * `tensors` describes an outcome, whose writes are the tensors by name. */
OPTAPE_API int optape_mark_boundary(struct optape_recorder* recorder, int kind,
                                    int64_t module_call, const char* module,
                                    const char* tensors,
                                    const void* const* buffers);

/* Watches for a call that makes a NaN, or with `infinity` either that or an
 * infinity. optape_end_call then closes the recorder and returns
 * OPTAPE_STOPPED, and optape_last_error names the call. Call this before any
 * call begins. */
OPTAPE_API int optape_stop_on(struct optape_recorder* recorder, int infinity);

/* Gives every call of this process a rank. */
OPTAPE_API int optape_set_rank(struct optape_recorder* recorder, int64_t rank);

/* Tells readers of something that is not on the tape, and of the remedy. */
OPTAPE_API int optape_note(struct optape_recorder* recorder, const char* text);

/* Says that this process is shutting down a background process of its own, so
 * that a call cut short there is not taken for a crash. */
OPTAPE_API int optape_note_termination(struct optape_recorder* recorder,
                                       int64_t process);

/* Names an interpreter with PyTorch, which `optape run` uses for its worker. */
OPTAPE_API int optape_note_python(struct optape_recorder* recorder,
                                  const char* executable);

/* Marks the stream as complete. Later calls are ignored. */
OPTAPE_API int optape_recorder_close(struct optape_recorder* recorder);

/* Closes and frees a recorder that no thread uses any more. */
OPTAPE_API void optape_recorder_free(struct optape_recorder* recorder);

/* Logging. Each text is valid until this thread asks the same function again.
 */

OPTAPE_API int64_t optape_log_level(void);

/* The value of a variable that `optape env` lists, or its default. */
OPTAPE_API const char* optape_variable(const char* name);

/* A line for each value, with statistics of the tensors that are not absent. */
OPTAPE_API const char* optape_format_call(const char* call,
                                          const void* const* buffers);
OPTAPE_API const char* optape_format_outcome(const char* outcome,
                                             const void* const* buffers);

/* Reading. */

struct optape_source;
struct optape_call;

OPTAPE_API struct optape_source* optape_source_open(const char* path);
OPTAPE_API int64_t optape_source_size(const struct optape_source* source);
/* The index of the call with this id, or OPTAPE_ERROR. */
OPTAPE_API int64_t optape_source_find(const struct optape_source* source,
                                      const char* id);
OPTAPE_API void optape_source_free(struct optape_source* source);

/* A call, which stays valid after its source is freed. */
OPTAPE_API struct optape_call* optape_source_call(
    const struct optape_source* source, int64_t index);
/* Its description, valid as long as the call. */
OPTAPE_API const char* optape_call_describe(const struct optape_call* call);
/* Copies the elements of a buffer, in row-major order, to `size` bytes at
 * `target`. Arguments are counted first, then results, then writes. */
OPTAPE_API int optape_call_read(const struct optape_call* call, int64_t buffer,
                                void* target, int64_t size);
OPTAPE_API void optape_call_free(struct optape_call* call);

/* Judging. */

/* Judges an outcome by the oracle. `buffers` holds the call's and then the
 * outcome's. Returns JSON that is valid until this thread judges again. */
OPTAPE_API const char* optape_judge(const char* call, const char* outcome,
                                    const void* const* buffers);

#ifdef __cplusplus
}
#endif

#endif /* OPTAPE_OPTAPE_H_ */
