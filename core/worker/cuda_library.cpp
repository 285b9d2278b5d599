#include "worker/cuda_library.h"

#include <glob.h>

#include "runtime/error.h"
#include "support/process.h"

namespace weft::worker {
namespace {

std::optional<runtime::SharedLibrary> try_to_load(const std::string& path) {
  try {
    return runtime::SharedLibrary(path);
  } catch (const runtime::Error&) {
    return std::nullopt;
  }
}

std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t found = {};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return {paths.rbegin(), paths.rend()};  // Later versions first.
}

/// `folders` are below a prefix such as /usr/local.
std::vector<std::string> folder_patterns(std::initializer_list<const char*> folders) {
  std::vector<std::string> prefixes;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (std::string value = environment_variable(variable); !value.empty()) prefixes.push_back(std::move(value));
  }
  prefixes.insert(prefixes.end(), {"/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"});
  for (const char* program : {"nvcc", "python3"}) {
    if (const std::string path = find_program(program); !path.empty())
      prefixes.push_back(parent_path(parent_path(path)));
  }
  prefixes.insert(prefixes.end(), {environment_variable("HOME") + "/.local", "/usr/local", "/usr"});

  std::vector<std::string> patterns;
  for (const std::string& prefix : prefixes) {
    for (const char* folder : folders) patterns.push_back(prefix + folder);
  }
  return patterns;
}

}  // namespace

std::vector<int> cuda_versions() {
  // A driver runs the cubins of its own major version and of earlier ones.
  static const std::optional<runtime::SharedLibrary> driver = try_to_load("libcuda.so.1");
  int version = 0;
  if (driver) Import<int(int*)>(*driver, "cuDriverGetVersion")(&version);
  return version / 1000 == 12 ? std::vector{12} : std::vector{13, 12};
}

std::optional<runtime::SharedLibrary> load_cuda_library(const std::vector<std::string>& names,
                                                        const std::string& companion) {
  static std::vector<std::optional<runtime::SharedLibrary>> companions;
  for (const std::string& name : names) {
    if (auto library = try_to_load(name)) return library;
    for (const std::string& pattern : folder_patterns({"/lib64", "/lib", "/lib/python3*/*-packages/nvidia/*/lib"})) {
      for (const std::string& path : matches_of(join_path(pattern, name))) {
        auto library = try_to_load(path);
        if (!library) continue;
        if (companion.empty()) return library;
        for (const std::string& other : matches_of(join_path(parent_path(path), companion)))
          companions.push_back(try_to_load(other));
        return library;
      }
    }
  }
  return std::nullopt;
}

std::string find_cuda_program(const std::string& name) {
  if (std::string path = find_program(name); !path.empty()) return path;
  // PyTorch's Triton brings its own.
  for (const std::string& pattern : folder_patterns(
           {"/bin", "/lib/python3*/*-packages/nvidia/*/bin", "/lib/python3*/*-packages/triton/backends/nvidia/bin"})) {
    if (const std::vector<std::string> paths = matches_of(join_path(pattern, name)); !paths.empty()) return paths[0];
  }
  return "";
}

}  // namespace weft::worker
