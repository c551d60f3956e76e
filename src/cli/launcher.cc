// The `optape` executable. Everything else is in liboptape.so, which lies in
// the Python package so that the hook can load it too; this only finds it.

#include <dlfcn.h>
#include <glob.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <string>

#include "cli/entry.h"

namespace {

std::string own_folder() {
  std::string path(PATH_MAX, '\0');
  const ssize_t length = readlink("/proc/self/exe", path.data(), path.size());
  path.resize(length > 0 ? length : 0);
  return path.substr(0, path.rfind('/'));
}

std::string find_library(const std::string& folder) {
  std::string escaped;
  for (const char letter : folder) {
    if (letter != '/') escaped += '\\';
    escaped += letter;
  }
  // From within the package, from an environment's bin, and from the bin of
  // `pip install --target`.
  for (const char* place :
       {"", "/../lib*/python*/*-packages/optape", "/../optape"}) {
    glob_t matches{};
    glob((escaped + place + "/liboptape.so").c_str(), 0, nullptr, &matches);
    std::string found = matches.gl_pathc > 0 ? matches.gl_pathv[0] : "";
    globfree(&matches);
    if (!found.empty()) return found;
  }
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  const std::string folder = own_folder();
  const std::string path = find_library(folder);
  if (path.empty()) {
    std::fprintf(
        stderr,
        "optape: cannot find the optape package near %s; reinstall it, "
        "or run `python -m optape`\n",
        folder.c_str());
    return 1;
  }
  void* library = dlopen(path.c_str(), RTLD_LAZY);
  void* entry = library != nullptr ? dlsym(library, "optape_main") : nullptr;
  if (entry == nullptr) {
    std::fprintf(stderr, "optape: %s\n", dlerror());
    return 1;
  }
  return reinterpret_cast<decltype(&optape_main)>(entry)(argc, argv);
}
