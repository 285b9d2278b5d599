#include "protocol/jobs.h"

#include <array>

#include "runtime/error.h"

namespace weft::protocol {

std::string to_string(Outcome outcome) {
  constexpr std::array names = {"passed",  "rejected",  "compile error", "wrong",
                                "crashed", "timed out", "out of memory"};
  return names.at(static_cast<size_t>(outcome));
}

Reply current_failure() {
  try {
    throw;
  } catch (const Error& error) {
    return failure(Status::failed, error.what(), error.kind());
  } catch (const runtime::Error& error) {
    const bool misuse = error.status() == runtime::Status::invalid_argument ||
                        error.status() == runtime::Status::wrong_type || error.status() == runtime::Status::wrong_shape;
    return failure(Status::failed, error.what(), misuse ? ErrorKind::invalid : ErrorKind::failed);
  } catch (const std::bad_alloc&) {
    return failure(Status::failed, "the worker ran out of memory");
  } catch (const std::exception& error) {
    return failure(Status::failed, std::string("internal error: ") + error.what(), ErrorKind::internal);
  }
}

void expect_done(const Reply& reply) {
  if (reply.status == Status::not_installed) throw NotInstalled(reply.message);
  if (reply.status != Status::done) throw Error(reply.error, reply.message);
}

}  // namespace weft::protocol
