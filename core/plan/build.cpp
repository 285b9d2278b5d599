#include "plan/build.h"

#include <algorithm>

#include "ir/shape.h"
#include "plan/arena.h"
#include "plan/assembler.h"
#include "support/error.h"
#include "support/parallel.h"

namespace weft::plan {
namespace {

using graph::TensorId;
using runtime::Space;

/// A group's program. Groups with one key share their kernels.
struct Lowered {
  std::shared_ptr<const std::vector<EmittedKernel>> kernels;
  std::vector<schedule::BufferSource> bindings;
};

std::vector<Lowered> lower_all(const std::vector<schedule::Workload>& workloads, const Target& target,
                               const script::Registry& registry, const Chooser& choose) {
  std::map<std::string, size_t> first_with_key;
  std::vector<size_t> distinct;
  std::vector<schedule::Candidate> candidates(workloads.size());
  for (size_t i = 0; i < workloads.size(); ++i) {
    if (!first_with_key.emplace(workloads[i].key, i).second) continue;
    distinct.push_back(i);
    candidates[i] = choose(workloads[i]);
  }
  const auto lower = [&](size_t group, const schedule::Candidate& candidate) {
    schedule::Program program = schedule::lower(workloads[group], candidate, target, registry);
    return Lowered{std::make_shared<std::vector<EmittedKernel>>(emit(program.kernels, target)),
                   std::move(program.bindings)};
  };
  std::vector<Lowered> lowered(workloads.size());
  parallel_for(std::ssize(distinct),
               [&](int64_t i) { lowered[distinct[i]] = lower(distinct[i], candidates[distinct[i]]); });
  for (size_t i = 0; i < workloads.size(); ++i) {
    const size_t first = first_with_key.at(workloads[i].key);
    if (first == i) continue;
    auto bindings = transfer(lowered[first].bindings, workloads[first], workloads[i]);
    lowered[i] = bindings ? Lowered{lowered[first].kernels, std::move(*bindings)} : lower(i, candidates[first]);
  }
  return lowered;
}

std::vector<runtime::Symbol> symbols_of(const graph::Graph& graph) {
  std::vector<runtime::Symbol> symbols;
  for (const ir::Expr& symbol : graph.symbols) {
    if (symbol->bounds.max == ir::Interval{}.max) {
      fail(ErrorKind::invalid, "the dimension '{0}' needs a value or a range, such as {0}=8 or {0}=1..32",
           symbol->name);
    }
    symbols.push_back({symbol->name, std::max<int64_t>(symbol->bounds.min, 0), symbol->bounds.max});
  }
  return symbols;
}

/// Whether gathers read the constant, and nothing else does.
bool is_looked_up(const graph::Graph& graph, const graph::ConstantPtr& constant) {
  bool gathered = false;
  for (const graph::Operator& op : graph.operators) {
    if (std::ranges::none_of(op.inputs, [&](TensorId input) { return graph[input].constant == constant; })) continue;
    if (!op.traits().looks_up) return false;
    gathered = true;
  }
  return gathered;
}

/// Turns the groups, in order, into launches. Until `finish`, an arena buffer's base is the number of its storage.
class Planner {
 public:
  Planner(const graph::Graph& graph, const fusion::Partition& partition, const Target& target)
      : graph_(graph),
        partition_(partition),
        assembler_(ExpressionTable(symbols_of(graph))),
        plan_(plan_for(target)),
        order_(!target.is_gpu()) {
    add_ports(graph.inputs, Space::input, plan_.inputs);
    add_ports(graph.outputs, Space::output, plan_.outputs);
    for (const graph::Requirement& requirement : graph.requirements) {
      plan_.requirements.push_back({assembler_.expressions.add(requirement.condition), requirement.message});
    }
    for (const ir::Expr& symbol : graph.symbols) variant_.point.push_back(ir::value_of(symbol));
  }

  void add_group(fusion::GroupId group, const schedule::Workload& workload, const Lowered& program) {
    std::map<size_t, Place> places;
    std::vector<int32_t> previous;
    for (const EmittedKernel& kernel : *program.kernels) {
      if (assembler_.never_runs(kernel)) continue;
      std::vector<int32_t> dependencies = previous;
      std::vector<runtime::BufferId> buffers;
      for (const ir::GlobalBuffer& global : kernel.ir.globals) {
        const size_t binding = find_binding(program.bindings, global.buffer);
        if (!places.contains(binding)) places[binding] = locate(program.bindings[binding], workload);
        buffers.push_back(places[binding].buffer);
        record_use(places[binding], global.written, dependencies);
      }
      runtime::Launch launch = assembler_.make_launch(kernel, std::move(buffers));
      launch.group = group;
      launch.dependencies = order_.append(std::move(dependencies));
      previous = {next_launch()};
      variant_.launches.push_back(std::move(launch));
    }
  }

  Build finish() && {
    const Arena arena = lay_out(storages_, order_);
    plan_.arena_bytes = arena.bytes;
    plan_.variants.push_back(std::move(variant_));
    Build build = std::move(assembler_).finish(std::move(plan_));
    for (runtime::Buffer& buffer : build.plan.buffers) {
      if (buffer.space == Space::arena) buffer.base = arena.offsets[buffer.base];
    }
    return build;
  }

 private:
  /// Memory that holds a tensor and its slices.
  struct Home {
    Space space = Space::arena;
    int64_t base = 0;
    size_t storage = 0;  ///< A port's has no bytes, and only lists its writers.
  };

  struct Place {
    runtime::BufferId buffer = 0;
    std::optional<size_t> storage;  ///< None for a weight.
    TensorId slice = -1;            ///< The tensor, if it is only a part of that storage.
  };

  int32_t next_launch() const { return static_cast<int32_t>(variant_.launches.size()); }

  size_t add_storage(const ir::Expr& bytes) {
    storages_.push_back({assembler_.expressions.upper_bound(bytes)});
    return storages_.size() - 1;
  }

  void add_ports(const std::vector<graph::Port>& ports, Space space, std::vector<runtime::Port>& described) {
    for (const graph::Port& port : ports) {
      const graph::Tensor& tensor = graph_[port.tensor];
      const bool distinct = homes_.emplace(port.tensor, Home{space, std::ssize(described), add_storage(0)}).second;
      ensure(distinct, "the port '{}' shares its tensor with another", port.name);
      const int64_t max_bytes =
          assembler_.expressions.upper_bound(ir::element_count(tensor.shape) * size_of(tensor.type));
      described.push_back({port.name, tensor.type, assembler_.expressions.add_all(tensor.shape), max_bytes});
      if (!port.required) continue;
      const graph::Array values = graph::materialize(*port.required);
      described.back().required.assign(reinterpret_cast<const char*>(values.bytes().data()), values.bytes().size());
    }
  }

  const Home& home_of(TensorId root) {
    if (!homes_.contains(root)) {
      const size_t storage = add_storage(partition_.layouts.at(root).span * size_of(graph_[root].type));
      homes_[root] = {Space::arena, static_cast<int64_t>(storage), storage};
    }
    return homes_[root];
  }

  Place locate(const schedule::BufferSource& binding, const schedule::Workload& workload) {
    const graph::ConstantPtr& weight =
        binding.weight || binding.tensor < 0 ? binding.weight : workload.graph[binding.tensor].constant;
    if (weight) return {assembler_.add_weight(weight, is_looked_up(workload.graph, weight))};
    ExpressionTable& expressions = assembler_.expressions;
    const ir::Expr bytes = bytes_of(binding.buffer);
    if (binding.tensor < 0) {
      const size_t storage = add_storage(bytes);
      return {assembler_.add_buffer({Space::arena, static_cast<int64_t>(storage), 0, expressions.add(bytes)}), storage};
    }

    const TensorId tensor = workload.original[binding.tensor];
    TensorId root = tensor;
    ir::Expr offset = 0;
    for (; partition_.layouts.at(root).storage != root; root = partition_.layouts.at(root).storage) {
      offset = offset + partition_.layouts.at(root).offset * size_of(graph_[root].type);
    }
    const Home& home = home_of(root);
    return {assembler_.add_buffer({home.space, home.base, expressions.add(offset), expressions.add(bytes)}),
            home.storage, root == tensor ? -1 : tensor};
  }

  void record_use(const Place& place, bool written, std::vector<int32_t>& dependencies) {
    if (!place.storage) return;
    Storage& storage = storages_[*place.storage];
    const int32_t launch = next_launch();
    if (storage.users.empty() || storage.users.back() != launch) storage.users.push_back(launch);
    if (written) {
      storage.writers.push_back(launch);
      if (place.slice >= 0) slice_writers_[place.slice].push_back(launch);
      return;
    }
    // A slice that no launch writes as a whole is a concatenation itself, of slices that were written before.
    const auto own = slice_writers_.find(place.slice);
    for (const int32_t writer : own != slice_writers_.end() ? own->second : storage.writers) {
      if (writer != launch) dependencies.push_back(writer);
    }
  }

  const graph::Graph& graph_;
  const fusion::Partition& partition_;
  Assembler assembler_;
  runtime::Plan plan_;
  runtime::Variant variant_;
  Order order_;
  std::vector<Storage> storages_;
  std::map<TensorId, Home> homes_;
  std::map<TensorId, std::vector<int32_t>> slice_writers_;
};

}  // namespace

Build build(const graph::Graph& graph, const fusion::Partition& partition, const Target& target,
            const script::Registry& registry, const Chooser& choose, const std::map<std::string, int64_t>& only_at) {
  graph::Graph narrowed = graph;
  for (ir::Expr& symbol : narrowed.symbols) {
    const auto found = only_at.find(symbol->name);
    if (found != only_at.end()) symbol = ir::symbol(found->first, {found->second, found->second}, found->second);
  }
  Planner planner(narrowed, partition, target);
  std::vector<schedule::Workload> workloads;
  for (const fusion::Group& group : partition.groups) workloads.push_back(schedule::extract(graph, partition, group));
  const std::vector<Lowered> programs = lower_all(workloads, target, registry, choose);
  for (size_t i = 0; i < programs.size(); ++i)
    planner.add_group(static_cast<fusion::GroupId>(i), workloads[i], programs[i]);
  return std::move(planner).finish();
}

}  // namespace weft::plan
