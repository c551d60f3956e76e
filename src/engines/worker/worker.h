#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/tensor.h"

namespace optape {

// The worker crashed, hung, or broke the protocol.
class WorkerFailure : public Error {
  using Error::Error;
};

// On the wire, in little-endian u64s and bytes: the number of parts, the size
// of each, and then the parts. The first is the text.
struct Message {
  std::string text;
  std::vector<Tensor> buffers;  // Contiguous. They arrive as u8.
};

// Moves exactly `size` bytes, out if `sends` and else in.
using Transfer = std::function<void(void* data, size_t size, bool sends)>;

void write_message(const Message& message, const Transfer& transfer);
// Throws WorkerFailure for what is no message.
Message read_message(const Transfer& transfer);

// Starts a worker that serves `own_end` of a socket. Returns its process, or 0
// if it is a thread of this one.
using WorkerStart = std::function<pid_t(int own_end, int other_end)>;
WorkerStart start_of(std::vector<std::string> command);

// A process that runs foreign code, and answers one message with another on
// its descriptor 3. What it prints goes to stderr. It ends with this object.
class Worker {
 public:
  explicit Worker(const WorkerStart& start);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // A timeout of 0 is none. After a WorkerFailure the worker is of no more use.
  Message exchange(const Message& request, double timeout_seconds);

 private:
  void transfer(void* data, size_t size, bool sends);
  int stop();

  int socket_ = -1;
  pid_t process_ = -1;
  double timeout_seconds_ = 0;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace optape
