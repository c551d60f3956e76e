#include "worker/installation.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "core/error.h"

namespace optape {

Path package_folder() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&package_folder), &library) == 0) {
    throw Error("cannot tell where liboptape.so lies");
  }
  return std::filesystem::canonical(library.dli_fname).parent_path();
}

std::string default_python() {
  if (const char* chosen = std::getenv("OPTAPE_PYTHON")) return chosen;
  // PREFIX/lib/pythonX.Y/site-packages/optape
  const Path version = package_folder().parent_path().parent_path();
  const Path python =
      version.parent_path().parent_path() / "bin" / version.filename();
  return access(python.c_str(), X_OK) == 0 && is_regular_file(python)
             ? python.string()
             : "python3";
}

}  // namespace optape
