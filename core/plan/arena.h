#pragma once

#include "plan/order.h"

namespace weft::plan {

/// Memory that launches use, each list in order.
struct Storage {
  int64_t bytes = 0;
  std::vector<int32_t> writers;
  std::vector<int32_t> users;  ///< The writers, and the readers, each of which follows a writer.
  bool grows = false;          ///< Its size is found during the run, and `bytes` is only the typical one.
};

struct Arena {
  std::vector<int64_t> offsets;  ///< Of a storage that grows, the number of its memory.
  int64_t bytes = 0;
  int32_t growing_count = 0;
};

/// Places the storages. Two overlap only if every user of one precedes every writer of the other, so sharing never
/// costs a dependency.
Arena lay_out(const std::vector<Storage>& storages, const Order& order);

}  // namespace weft::plan
