#pragma once

#include <functional>

#include "codegen/codegen.h"
#include "runtime/plan.h"
#include "schedule/lower.h"

namespace weft::plan {

struct Weight {
  int64_t offset = 0;  ///< In bytes, among the plan's weights.
  graph::ConstantPtr constant;
  bool looked_up = false;  ///< Every kernel that reads it only gathers from it.
};

int64_t bytes_of(const graph::Constant& constant);

/// Something that lies in the arena while the groups from `first` to `last` run.
struct Resident {
  graph::TensorId tensor = -1;  ///< -1 for a kernel's scratch memory.
  int64_t bytes = 0;
  bool grows = false;  ///< It lies in memory that grows instead, and `bytes` is its typical size.
  int32_t first = 0;
  int32_t last = 0;
};

/// A plan, with what must be compiled and computed before it runs.
struct Build {
  runtime::Plan plan;
  /// One for each of `plan.kernels`. For `sim` the text is serialised IR, and is its own `runtime::Code::image`.
  std::vector<codegen::Source> sources;
  std::vector<Weight> weights;      ///< By offset. No two are equal.
  std::vector<Resident> residents;  ///< For showing. Only `build` lists them.
};

/// The candidate that runs a workload. It is asked once for each `Workload::key`.
using Chooser = std::function<schedule::Candidate(const schedule::Workload&)>;

/// The plan of a whole graph. Its one variant has the symbols' typical values as its point.
/// Throws `ErrorKind::invalid` for a symbol without an upper bound. With `only_at`, the kernels are the same, but the
/// plan takes only those values of the symbols, and needs only their memory.
Build build(const graph::Graph& graph, const fusion::Partition& partition, const Target& target,
            const script::Registry& registry, const Chooser& choose,
            const std::map<std::string, int64_t>& only_at = {});

/// One plan with the variants of all `builds`, which are of one model and one set of ranges, but each tuned at other
/// typical values. Kernels and weights that they share are stored once.
Build merge(const std::vector<Build>& builds);

/// How a program is repeated so that it is timed as it will run in a model.
struct Chain {
  int length = 1;         ///< Runs of the program, each depending on the one before.
  int weight_copies = 1;  ///< The runs take turns among this many copies of the weights, so that caches are cold.
};

/// The plan of one program, lowered with `Weights::on_device`. It has no weights: its ports are the workload graph's
/// inputs (constants too) and outputs, each as one dimension that holds the span of its layout. All symbols are fixed
/// at `symbols`, or else at their typical values. `Context::set_up` must come before its first run.
Build build_alone(const schedule::Workload& workload, const schedule::Program& program, const Target& target,
                  const Chain& chain = {}, const std::map<std::string, int64_t>& symbols = {});

/// Computes the weights one at a time, in order. `receive` may throw to cancel.
void compute_weights(const Build& build,
                     const std::function<void(int64_t offset, std::span<const std::byte> bytes)>& receive);

}  // namespace weft::plan
