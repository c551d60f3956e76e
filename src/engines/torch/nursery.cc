#include "engines/torch/nursery.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <utility>

#include "core/installation.h"
#include "core/process.h"
#include "core/text.h"

namespace optape {
namespace {

bool send_descriptors(int socket, const std::array<int, 2>& descriptors) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptors)> control{};
  const msghdr message{nullptr, 0, &data, 1, control.data(), control.size(), 0};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof descriptors);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), descriptors.data(), sizeof descriptors);
  return sendmsg(socket, &message, MSG_NOSIGNAL) == 1;
}

}  // namespace

Nursery::Nursery(const std::string& python) {
  std::array<int, 2> ends{};
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw Error("cannot start workers: {}", system_message(errno));
  socket_ = ends[0];
  process_ =
      start_of({python.empty() ? default_python() : python,
                package_folder() / "_boot" / "nursery.py"})(ends[1], ends[0]);
  close(ends[1]);
}

Nursery::~Nursery() {
  end_descendants();
  close(socket_);
  kill(process_, SIGKILL);
  wait_for(process_);
}

WorkerStart Nursery::start_with(std::string order) {
  return [this, text = std::move(order)](int own_end, int /*other_end*/) {
    // The order does not pass through the nursery's memory, which workers
    // share.
    const int file = memfd_create("order", MFD_CLOEXEC);
    int64_t worker = 0;
    const bool has_started =
        pwrite(file, text.data(), text.size(), 0) == std::ssize(text) &&
        send_descriptors(socket_, {own_end, file}) &&
        recv(socket_, &worker, sizeof worker, MSG_WAITALL) == sizeof worker;
    close(file);
    if (!has_started)
      throw Unavailable("the process that starts workers has ended");
    return groups_.emplace_back(static_cast<pid_t>(worker));
  };
}

void Nursery::end_descendants() {
  for (const pid_t group : std::exchange(groups_, {})) {
    // Only a group with a child of ours in it is known to be still the
    // worker's.
    siginfo_t child{};
    if (waitid(P_PGID, group, &child, WEXITED | WNOHANG | WNOWAIT) != 0)
      continue;
    kill(-group, SIGKILL);
    while (waitpid(-group, nullptr, 0) > 0) {
    }
  }
}

}  // namespace optape
