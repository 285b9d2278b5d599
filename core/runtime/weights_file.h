#pragma once

#include "runtime/model.h"

// A weights file is a `WeightsHeader`, the plan's `weight_bytes`, and their `Checksum` in eight bytes.

namespace weft::runtime {

struct WeightsHeader {
  std::array<char, 8> magic = {'W', 'E', 'F', 'T', 'W', 'G', 'T', 'S'};
  uint64_t version = 1;
  int64_t bytes = 0;
};

/// Fills the model's weights from a file whose checksum must be `expected`.
/// Throws `Status::missing_weights` or `Status::damaged_weights`, with the path and the cause.
void read_weights(Model& model, const std::string& path, uint64_t expected);

}  // namespace weft::runtime
