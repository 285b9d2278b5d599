#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/device.h"

namespace weft::runtime::cuda {

/// Where a kernel may start before its dependencies end.
enum class Overlap : uint8_t {
  never,
  chains,  ///< Only away from forks and joins.
  always,
};

struct LaunchPolicy {
  bool graph = true;    ///< Else each kernel is launched by itself.
  bool serial = false;  ///< Each launch depends on the one before it, so no branches run side by side.
  Overlap overlap = Overlap::always;
};

/// The best that the GPU and its driver allow, less what the WEFT_CUDA_* variables of docs/deploying.md turn off.
LaunchPolicy launch_policy(int capability);

/// Where a queue's work goes at the moment.
struct Destination {
  ContextPtr context;
  Stream stream = nullptr;
  bool capturing = false;  ///< The caller is recording the stream into a graph of its own.
};

/// The calls as one graph, whose nodes are patched when their values change. `destination` must outlive it.
std::unique_ptr<Sequence> make_sequence(std::span<const Call> calls, const Destination& destination,
                                        const LaunchPolicy& policy);

}  // namespace weft::runtime::cuda
