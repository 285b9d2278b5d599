#pragma once

#include "schedule/nest.h"

// The rule-based kernel for long reductions on a GPU. Several threads of a block share each reduction, and combine
// their parts through shared memory. That keeps loads coalesced and the device busy when there are few results, and
// the sums short enough for float32.

namespace weft::schedule {

struct Cooperation {
  int64_t lanes = 1;    ///< Neighbouring elements that a thread loads as one vector.
  int64_t threads = 1;  ///< In a block.
  int64_t sharers = 1;  ///< Threads for each reduction.
};

/// The ways that suit the nest, the default first. None if it has no long reduction that threads can share, or enough
/// results to give each thread its own.
std::vector<Cooperation> cooperations(const Nest& nest, const Target& target);

/// Throws `ErrorKind::unsupported` if the nest cannot be computed in that way.
ir::Kernel cooperative_kernel(const Nest& nest, const Cooperation& cooperation, const Target& target);

}  // namespace weft::schedule
