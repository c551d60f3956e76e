// optape-server FOLDER HOST PORT STATUS, which `--serve` turns into. It serves
// the files of a report and no others, so never the tape beside them. An empty
// HOST is loopback, a negative PORT the first free one, and STATUS is what it
// exits with when interrupted.

#include <httplib.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>

#include "report/manifest.h"

namespace {

using Path = std::filesystem::path;

volatile std::sig_atomic_t final_status = 0;

const char* type_of(const Path& file) {
  const Path extension = file.extension();
  if (extension == ".html") return "text/html; charset=utf-8";
  if (extension == ".css") return "text/css";
  if (extension == ".js") return "text/javascript; charset=utf-8";
  return extension == ".json" ? "application/json"
                              : "text/plain; charset=utf-8";
}

// Another site's page can reach loopback under a name of its own.
bool names_loopback(const std::string& host) {
  const std::string name = host.substr(0, host.rfind(':'));
  return name == "localhost" || name == "127.0.0.1" || name == "[::1]";
}

void send_file(const Path& path, httplib::Response& response) {
  std::error_code error;
  if (canonical(path, error) != path || !is_regular_file(path, error)) return;
  response.status = 200;
  response.set_header("X-Content-Type-Options", "nosniff");
  const size_t size = file_size(path, error);
  if (size == 0 || error) return;
  const auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  response.set_content_provider(
      size, type_of(path),
      [file](size_t offset, size_t length, httplib::DataSink& sink) {
        std::string block(std::min<size_t>(length, 1 << 16), '\0');
        return file->seekg(static_cast<std::streamoff>(offset))
                   .read(block.data(), std::ssize(block)) &&
               sink.write(block.data(), block.size());
      });
}

int bind_port(httplib::Server& server, const std::string& host, int port) {
  // By default it would share a port with another server.
  server.set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  if (port == 0) return server.bind_to_any_port(host);
  for (int one = port < 0 ? 8000 : port; one <= (port < 0 ? 8099 : port);
       ++one) {
    if (server.bind_to_port(host, one)) return one;
  }
  return -1;
}

int serve(const Path& folder, const std::string& given_host, int given_port) {
  std::set<std::string> files = {"index.html"};
  std::ifstream manifest(folder / optape::kReportManifest);
  for (std::string name; std::getline(manifest, name);) files.insert(name);
  httplib::Server server;
  server.set_pre_routing_handler([&](const httplib::Request& request,
                                     httplib::Response& response) {
    const std::string name =
        request.path.size() <= 1 ? "index.html" : request.path.substr(1);
    response.status = 404;
    if (given_host.empty() && !names_loopback(request.get_header_value("Host")))
      response.status = 403;
    else if (files.contains(name))
      send_file(folder / name, response);
    return httplib::Server::HandlerResponse::Handled;
  });
  const std::string host = given_host.empty() ? "127.0.0.1" : given_host;
  const int port = bind_port(server, host, given_port);
  if (port < 0) {
    std::fprintf(
        stderr,
        "optape: cannot listen on %s; choose another --port or --host\n",
        host.c_str());
    return 1;
  }
  std::fprintf(stderr, "optape: serving http://%s:%d/ until Ctrl-C\n",
               host.c_str(), port);
  return server.listen_after_bind() ? final_status : 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) {
    std::fputs("optape: use `optape report --serve`\n", stderr);
    return 2;
  }
  try {
    final_status = std::stoi(argv[4]);
    for (const int signal : {SIGINT, SIGTERM})
      std::signal(signal, [](int) { _exit(final_status); });
    return serve(std::filesystem::canonical(argv[1]), argv[2],
                 std::stoi(argv[3]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "optape: %s\n", error.what());
    return 1;
  }
}
