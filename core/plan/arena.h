#pragma once

#include "plan/order.h"

namespace weft::plan {

/// Memory that launches use, each list in order.
struct Storage {
  int64_t bytes = 0;
  std::vector<int32_t> writers;
  std::vector<int32_t> users;  ///< The writers, and the readers, each of which follows a writer.
};

struct Arena {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Places the storages. Two overlap only if every user of one precedes every writer of the other, so sharing never
/// costs a dependency.
Arena lay_out(const std::vector<Storage>& storages, const Order& order);

}  // namespace weft::plan
