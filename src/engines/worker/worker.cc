#include "engines/worker/worker.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>
#include <utility>

#include "core/process.h"
#include "core/text.h"

namespace optape {

void write_message(const Message& message, const Transfer& transfer) {
  Shape sizes = {std::ssize(message.buffers) + 1, std::ssize(message.text)};
  for (const Tensor& buffer : message.buffers) {
    sizes.push_back(buffer.byte_count());
  }
  transfer(sizes.data(), sizes.size() * sizeof(int64_t), true);
  transfer(const_cast<char*>(message.text.data()), message.text.size(), true);
  for (const Tensor& buffer : message.buffers) {
    transfer(buffer.data(), buffer.byte_count(), true);
  }
}

Message read_message(const Transfer& transfer) {
  int64_t parts = 0;
  transfer(&parts, sizeof parts, false);
  if (parts < 1 || parts > 1 << 24) {
    throw WorkerFailure("the worker's answer is garbled");
  }
  Shape sizes(parts);
  transfer(sizes.data(), sizes.size() * sizeof(int64_t), false);
  Message message;
  message.text.resize(sizes[0]);
  transfer(message.text.data(), message.text.size(), false);
  for (int64_t i = 1; i < parts; ++i) {
    message.buffers.push_back(Tensor::empty(DType::kU8, {sizes[i]}));
    transfer(message.buffers.back().data(), sizes[i], false);
  }
  return message;
}

WorkerStart start_of(std::vector<std::string> command) {
  return [words = std::move(command)](int own_end, int /*other_end*/) {
    // A worker must not record itself when optape runs under `optape run`.
    return launch({words,
                   {{"OPTAPE_RECORD", std::nullopt}},
                   {{STDOUT_FILENO, STDERR_FILENO}, {3, own_end}},
                   true});
  };
}

Worker::Worker(const WorkerStart& start) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("cannot reach a worker: {}", system_message(errno));
  }
  socket_ = ends[0];
  try {
    process_ = start(ends[1], ends[0]);
  } catch (const Error&) {
    close(ends[0]);
    close(ends[1]);
    throw;
  }
  close(ends[1]);
}

Worker::~Worker() {
  if (process_ > 0) stop();
  close(socket_);
}

int Worker::stop() {
  if (process_ <= 0) return 0;
  kill(process_, SIGKILL);
  return wait_for(std::exchange(process_, -1));
}

void Worker::transfer(void* data, size_t size, bool sends) {
  using std::chrono::steady_clock;
  for (auto* next = static_cast<char*>(data); size > 0;) {
    const ssize_t count =
        sends ? ::send(socket_, next, size, MSG_DONTWAIT | MSG_NOSIGNAL)
              : recv(socket_, next, size, MSG_DONTWAIT);
    if (count > 0) {
      next += count;
      size -= count;
      continue;
    }
    if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      // Its own status says more than the SIGKILL that would follow.
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      throw WorkerFailure("the worker {}", describe_status(stop()));
    }
    const std::chrono::duration<double> spent = steady_clock::now() - start_;
    if (timeout_seconds_ > 0 && spent.count() > timeout_seconds_) {
      stop();
      throw WorkerFailure("the worker gave no answer within {:g} s (--timeout)",
                          timeout_seconds_);
    }
    pollfd waiting{socket_, static_cast<int16_t>(sends ? POLLOUT : POLLIN), 0};
    poll(&waiting, 1, 100);
  }
}

Message Worker::exchange(const Message& request, double timeout_seconds) {
  start_ = std::chrono::steady_clock::now();
  timeout_seconds_ = timeout_seconds;
  const auto over_socket = [this](void* data, size_t size, bool sends) {
    transfer(data, size, sends);
  };
  write_message(request, over_socket);
  return read_message(over_socket);
}

}  // namespace optape
