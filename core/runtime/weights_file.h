#pragma once

#include "runtime/executable.h"

// A weights file is a `WeightsHeader`, its `LookupTable`s by offset, zeros up to `weights_start`, the plan's
// `weight_bytes`, and in eight bytes the `Checksum` of all that follows the header. Weights that replace those which
// a library was linked for have version 3, and end with eight more bytes: the checksum of those.

namespace weft::runtime {

inline constexpr uint64_t replacing_weights_version = 3;

struct WeightsHeader {
  std::array<char, 8> magic = {'W', 'E', 'F', 'T', 'W', 'G', 'T', 'S'};
  uint64_t version = 2;
  int64_t bytes = 0;
  int64_t tables = 0;
};

/// A weight of which a run reads only a few rows, such as a vocabulary's embeddings. A CPU maps it from the file, so
/// rows that no input names take none of the process's memory.
struct LookupTable {
  int64_t offset = 0;  ///< Among the weights.
  int64_t bytes = 0;
};

constexpr int64_t weights_start(const WeightsHeader& header) {
  return aligned_size(int64_t{sizeof header} + header.tables * int64_t{sizeof(LookupTable)});
}

/// Fills the model's weights from a file that has the checksum `expected`, or replaces one that has.
/// Throws `Status::missing_weights` or `Status::damaged_weights`, with the path and the cause.
void read_weights(Executable& model, const std::string& path, uint64_t expected);

}  // namespace weft::runtime
