#pragma once

#include <map>

#include "worker/child.h"
#include "worker/gate.h"
#include "worker/store.h"

namespace weft::worker {

/// The compiler refused a kernel. A fault of the machine's, such as a full disk, is a plain `Error`.
class CompileError : public Error {
 public:
  explicit CompileError(const std::string& message) : Error(ErrorKind::failed, message) {}
};

/// A module's kernels, compiled.
struct Compiled {
  std::vector<std::string> binaries;  ///< Cubins or object files; for `sim`, the sources' text.
  std::vector<Resources> resources;
};

/// Compiles in parallel, through the cache. Any thread may call.
class Compilers {
 public:
  /// Each compilation holds one of `processors`.
  Compilers(Setup setup, Gate& processors);

  /// The compiler's name and version as `toolchain`, or why there is none as `absence`.
  Device describe(Backend backend, const Progress& progress);
  Compiled compile(const Module& module, const Target& target, const Progress& progress);
  /// The text of each kernel.
  std::vector<std::string> list(const Compile& request, const Target& target, const Progress& progress);
  /// The module as the executor takes it.
  Module loadable(const Module& module, Compiled compiled, const Target& target, const Progress& progress);
  /// The bytes of an exported library.
  std::string link(const Link& request, const Target& target, const Progress& progress);

 private:
  Reply cached(const std::string& key, const Progress& progress, const std::function<Reply()>& make);
  Reply compile_source(const codegen::Source& source, const Target& target, const Progress& progress);
  Reply call_nvrtc(const Job& job, const Progress& progress);
  Reply call_system_compiler(const Command& arguments, const std::vector<std::string>& inputs, const char* extension,
                             const Progress& progress) const;

  Setup setup_;
  Gate& processors_;
  Store store_;
  std::string system_compiler_;

  std::mutex description_mutex_;
  std::map<bool, Device> descriptions_;  ///< By whether it is for a GPU.

  std::mutex mutex_;
  std::vector<std::unique_ptr<Child>> idle_;
  std::map<std::string, std::weak_ptr<Gate>> in_progress_;
};

}  // namespace weft::worker
