#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace weft {

/// Whose fault an error is. The command line's exit status follows from it.
enum class ErrorKind {
  invalid,      ///< Bad usage or a bad file.
  unsupported,  ///< A valid request that needs something Weft lacks.
  failed,       ///< A check failed, or the machine refused.
  internal,     ///< A fault of Weft's.
  cancelled,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... arguments) {
  throw_error(kind, format, fmt::make_format_args(arguments...));
}

/// Checks an invariant of Weft's own, in every build.
template <class... Args>
void ensure(bool condition, fmt::format_string<Args...> format, Args&&... arguments) {
  if (!condition) throw_error(ErrorKind::internal, format, fmt::make_format_args(arguments...));
}

}  // namespace weft
