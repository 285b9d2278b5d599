#pragma once

#include "protocol/jobs.h"

namespace weft::worker {

using namespace protocol;  // NOLINT(google-build-using-namespace): this is one end of the protocol.

}  // namespace weft::worker
