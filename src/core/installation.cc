#include "core/installation.h"

#include <dlfcn.h>
#include <unistd.h>

#include "core/error.h"
#include "core/process.h"
#include "core/text.h"

namespace optape {
namespace {

// The places on Python's path that can be told without starting it, which takes
// longer than a small module runs.
Words evident_site_folders() {
  if (!environment_value("OPTAPE_PYTHON").empty()) return {};
  Words folders = split(environment_value("PYTHONPATH"), ':');
  const Path site = package_folder().parent_path();
  folders.push_back(site);
  for (const auto& entry : std::filesystem::directory_iterator(site)) {
    if (entry.path().extension() != ".pth") continue;
    for (const std::string& line : split(read_file(entry.path()), '\n')) {
      if (line.starts_with('/')) folders.push_back(line);
    }
  }
  return folders;
}

Words python_path() {
  try {
    return split(run_and_capture({{default_python(), "-c",
                                   "import sys; print(*sys.path, sep='\\n')"},
                                  {{"OPTAPE_RECORD", std::nullopt}}})
                     .output,
                 '\n');
  } catch (const Unavailable&) {
    return {};
  }
}

}  // namespace

std::string_view version() { return OPTAPE_VERSION; }

std::string_view git_commit() { return OPTAPE_GIT_COMMIT; }

Path package_folder() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&package_folder), &library) == 0) {
    throw Error("cannot tell where liboptape.so lies");
  }
  return std::filesystem::canonical(library.dli_fname).parent_path();
}

std::string default_python() {
  if (std::string chosen = environment_value("OPTAPE_PYTHON"); !chosen.empty())
    return chosen;
  // PREFIX/lib/pythonX.Y/site-packages/optape
  const Path version = package_folder().parent_path().parent_path();
  const Path python =
      version.parent_path().parent_path() / "bin" / version.filename();
  return access(python.c_str(), X_OK) == 0 && is_regular_file(python)
             ? python.string()
             : "python3";
}

std::string install_advice(std::string_view extra) {
  return fmt::format("run: {} -m pip install 'optape[{}]'",
                     shell_quote(default_python()), extra);
}

Path find_in_extra(const Path& file, std::string_view extra) {
  for (const auto list : {evident_site_folders, python_path}) {
    for (const Path folder : list()) {
      std::error_code error;
      if (!folder.empty() && exists(folder / file, error)) {
        return absolute(folder / file);
      }
    }
  }
  throw Unavailable("{} is not installed; {}", file.string(),
                    install_advice(extra));
}

}  // namespace optape
