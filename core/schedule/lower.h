#pragma once

#include "schedule/candidate.h"

namespace weft::schedule {

/// What a kernel's global buffer is. `buffer->shape[0]` is its size in elements.
struct BufferSource {
  ir::Buffer buffer;
  graph::TensorId tensor = -1;  ///< An input or output of the workload's graph, laid out as `Workload::layouts` says.
  graph::ConstantPtr weight;    ///< Else the values, as the kernel wants them. With neither, it is scratch memory.
};

/// A candidate with its prologue and epilogue applied.
struct Program {
  std::vector<BufferSource> bindings;  ///< One for each buffer that a kernel takes.
  std::vector<ir::Kernel> setup;       ///< Under `Weights::on_device`: run once, to pack weights into scratch memory.
  std::vector<ir::Kernel> kernels;     ///< Lowered, in order. Most programs have one.
  std::vector<script::MappingUse> mappings;
};

/// With definitions that are right at the width that the kernel's indices will have.
Workload with_fitting_indices(Workload workload, const Target& target);

enum class Weights {
  packed,     ///< Constants are bound as `weight`s.
  on_device,  ///< Constants are bound as the tensors that they are, so that tuning needs none of the model's values.
};

/// Throws `ErrorKind::unsupported` with the reason if the candidate turns out not to fit. `kernels` is the same under
/// both ways of binding weights, so what was timed is what ships. Safe to call from several threads.
Program lower(const Workload& workload, const Candidate& candidate, const Target& target,
              const script::Registry& registry, Weights weights = Weights::packed);

}  // namespace weft::schedule
