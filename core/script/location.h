#pragma once

#include <memory>
#include <string>

#include "support/error.h"

namespace weft::script {

/// A place in a script. Lines and columns count from 1.
struct Location {
  std::shared_ptr<const std::string> file;
  int line = 1;
  int column = 1;
};

/// A mistake in a script. Its message is "FILE:LINE:COLUMN: CAUSE".
class ScriptError : public Error {
 public:
  ScriptError(Location location, std::string cause)
      : Error(ErrorKind::invalid, fmt::format("{}:{}:{}: {}", *location.file, location.line, location.column, cause)),
        location_(std::move(location)),
        cause_(std::move(cause)) {}

  const Location& location() const { return location_; }
  const std::string& cause() const { return cause_; }

 private:
  Location location_;
  std::string cause_;
};

[[noreturn]] void throw_script_error(const Location& location, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail_at(const Location& location, fmt::format_string<Args...> format, Args&&... arguments) {
  throw_script_error(location, format, fmt::make_format_args(arguments...));
}

}  // namespace weft::script
