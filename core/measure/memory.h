#pragma once

#include "measure/measure.h"

// What fills the device's memory during a run. It comes from the plan, and needs no device.

namespace weft::measure {

struct HeldTensor {
  std::string name;  ///< Empty for a kernel's scratch memory.
  std::string type;  ///< "f32[1, 128, 768]".
  int64_t bytes = 0;
  fusion::GroupId first = -1;  ///< With `last`, the launches over which it is alive; -1 for a weight.
  fusion::GroupId last = -1;
};

/// In bytes, at the top of each range of sizes.
struct MemoryUse {
  int64_t weights = 0;  ///< As they are packed.
  int64_t state = 0;    ///< What outlives a run.
  int64_t arena = 0;    ///< Set aside for tensors between kernels, which share it when their lives do not overlap.
  int64_t growing = 0;  ///< The most that tensors whose size comes from the data take together, at typical sizes.
  int64_t ports = 0;    ///< The inputs and outputs, which are the caller's.
  std::vector<int64_t> alive;       ///< In the arena and in growing memory, while each group runs.
  std::vector<HeldTensor> tensors;  ///< All that is ever alive; the largest first.
  std::vector<HeldTensor> stored;   ///< The weights as the model stores them; the largest first.

  /// The first group at which the most is alive; -1 if there is none.
  fusion::GroupId peak() const;
  std::vector<HeldTensor> alive_at(fusion::GroupId group) const;
};

MemoryUse memory_use(const Compilation& compilation, const Document& document, const Progress& progress = {});

/// "Weights 90.4 MB, arena 1.38 MB, …".
std::string describe(const MemoryUse& use);

}  // namespace weft::measure
