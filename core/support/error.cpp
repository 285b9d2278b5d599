#include "support/error.h"

namespace weft {

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args arguments) {
  const std::string message = fmt::vformat(format, arguments);
  throw Error(kind, kind == ErrorKind::internal ? "internal error: " + message : message);
}

}  // namespace weft
