#pragma once

#include <functional>
#include <vector>

#include "runtime/shared_library.h"
#include "support/error.h"

// Calling the C libraries that Weft loads at run time.

/// The function of that name in `library`, with the type that its header gives it.
#define WEFT_IMPORT(library, name) ::weft::worker::Import<decltype(name)>(library, #name)

namespace weft::worker {

/// A C function of a library that is loaded at run time. Its name is at hand for errors.
template <class Signature>
struct Import;

template <class Result, class... Parameters>
struct Import<Result(Parameters...)> {
  Import(const runtime::SharedLibrary& library, const char* symbol)
      : name(symbol), function(reinterpret_cast<Result (*)(Parameters...)>(library.find(symbol))) {
    if (function == nullptr) fail(ErrorKind::unsupported, "the installed library lacks {}", symbol);
  }
  Result operator()(Parameters... arguments) const { return function(arguments...); }

  /// Calls it, and throws unless it returns 0.
  void checked(Parameters... arguments) const {
    const auto status = static_cast<int>(function(arguments...));
    if (status != 0) fail(ErrorKind::failed, "{} failed with status {}", name, status);
  }

  const char* name;
  Result (*function)(Parameters...);
};

/// Destroys a library's handles, the last made first.
class Cleanup {
 public:
  Cleanup() = default;
  Cleanup(const Cleanup&) = delete;
  Cleanup& operator=(const Cleanup&) = delete;
  ~Cleanup() {
    for (auto action = actions_.rbegin(); action != actions_.rend(); ++action) (*action)();
  }

  template <class Destroy, class Handle>
  void add(Destroy destroy, Handle handle) {
    actions_.emplace_back([=] { destroy(handle); });
  }

 private:
  std::vector<std::function<void()>> actions_;
};

}  // namespace weft::worker
