#include "plan/planner.h"

#include <algorithm>

#include "ir/shape.h"
#include "support/error.h"

namespace weft::plan {
namespace {

using graph::TensorId;
using runtime::Space;

/// A tensor whose size is found during the run has its largest size in the arena, if that is no more than this.
constexpr int64_t most_bytes_set_aside = 64 << 10;

std::vector<runtime::Symbol> symbols_of(const graph::Graph& graph) {
  std::vector<runtime::Symbol> symbols;
  for (const ir::Expr& symbol : graph.symbols) {
    if (symbol->bounds.max == ir::Interval{}.max) {
      fail(ErrorKind::invalid, "the dimension '{0}' needs a value or a range, such as {0}=8 or {0}=1..32",
           symbol->name);
    }
    using runtime::Giver;
    const bool found = graph.found.contains(symbol->name);
    const Giver giver = found ? Giver::step : (symbol == graph::random_symbol() ? Giver::chance : Giver::caller);
    const int64_t least = found ? symbol->bounds.min : std::max<int64_t>(symbol->bounds.min, 0);
    symbols.push_back({symbol->name, least, symbol->bounds.max, giver});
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

}  // namespace

Planner::Planner(const graph::Graph& graph, const fusion::Partition& partition, const Target& target)
    : graph_(graph),
      partition_(partition),
      assembler_(ExpressionTable(symbols_of(graph))),
      plan_(plan_for(target)),
      order_(!target.is_gpu()),
      regions_(graph.controls) {
  add_ports(graph.inputs, Space::input, plan_.inputs);
  add_ports(graph.outputs, Space::output, plan_.outputs);
  for (const graph::Requirement& requirement : graph.requirements) {
    // What the inputs alone decide is checked before anything runs.
    if (regions_.of(requirement.block) < 0 && !is_found(graph, requirement.condition)) {
      plan_.requirements.push_back({assembler_.expressions.add(requirement.condition), requirement.message});
    } else {
      requirements_.emplace(requirement.block, &requirement);
    }
  }
  for (const ir::Expr& symbol : graph.symbols) variant_.point.push_back(ir::value_of(symbol));
  place_moves();
}

void Planner::add_group(fusion::GroupId group, const schedule::Workload& workload, const Lowered& program) {
  advance_to(graph_.operators[partition_.groups[group].anchor].block);
  std::map<size_t, Place> places;
  std::vector<int32_t> previous;
  const auto writers_of_inputs = [&] {
    std::vector<int32_t> writers;
    for (const schedule::BufferSource& binding : program.bindings) {
      const std::vector<graph::Port>& inputs = workload.graph.inputs;
      if (binding.weight || std::ranges::count(inputs, binding.tensor, &graph::Port::tensor) == 0) continue;
      record_use(locate(binding, workload), false, order_.size(), writers);
    }
    return writers;
  };
  for (const EmittedKernel& kernel : *program.kernels) {
    if (assembler_.never_runs(kernel)) continue;
    std::vector<int32_t> dependencies = previous;
    std::vector<runtime::BufferId> buffers;
    for (const ir::GlobalBuffer& global : kernel.ir.globals) {
      const size_t binding = find_binding(program.bindings, global.buffer);
      if (!places.contains(binding)) places[binding] = locate(program.bindings[binding], workload);
      buffers.push_back(places[binding].buffer);
      record_use(places[binding], global.written, order_.size(), dependencies);
    }
    // A kernel that only prepares weights could run at once, but its result would then hold memory until it is read.
    if (dependencies.empty() && &kernel != &program.kernels->back()) dependencies = writers_of_inputs();
    runtime::Launch launch = assembler_.make_launch(kernel, std::move(buffers));
    launch.group = group;
    previous = {order_.size()};
    std::erase_if(dependencies, [&](int32_t dependency) { return dependency < start_; });
    launch.dependencies = order_.append(std::move(dependencies));
    for (int32_t& dependency : launch.dependencies) dependency -= start_;
    variant_.launches.push_back(std::move(launch));
  }
  group_ends_.push_back(order_.size());
}

std::vector<Resident> Planner::residents() const {
  const auto group_at = [&](int32_t user) {
    const auto group = std::ranges::upper_bound(group_ends_, user) - group_ends_.begin();
    return static_cast<int32_t>(std::min(group, std::ssize(group_ends_) - 1));
  };
  std::map<size_t, TensorId> tensors;
  for (const auto& [tensor, home] : homes_) tensors.emplace(home.storage, tensor);
  std::vector<Resident> residents;
  for (size_t id = 0; id < storages_.size() && !group_ends_.empty(); ++id) {
    const Storage& storage = storages_[id];
    if (storage.bytes == 0 || storage.users.empty()) continue;
    residents.push_back({tensors.contains(id) ? tensors.at(id) : -1, storage.bytes, storage.grows,
                         group_at(storage.users.front()), group_at(storage.users.back())});
  }
  return residents;
}

Build Planner::finish() && {
  advance_to(static_cast<graph::BlockId>(graph_.controls.size()));
  if (!graph_.controls.empty()) end_launches();
  const Arena arena = lay_out(storages_, order_);
  plan_.arena_bytes = arena.bytes;
  plan_.growing_count = arena.growing_count;
  plan_.variants.push_back(std::move(variant_));
  Build build = std::move(assembler_).finish(std::move(plan_));
  build.residents = residents();
  for (runtime::Buffer& buffer : build.plan.buffers) {
    if (buffer.space != Space::arena) continue;
    if (storages_[buffer.base].grows) buffer.space = Space::growing;
    buffer.base = arena.offsets[buffer.base];
  }
  return build;
}

ir::Expr Planner::span_bytes(TensorId tensor) const {
  return partition_.layouts.at(tensor).span * size_of(graph_[tensor].type);
}

size_t Planner::add_storage(const ir::Expr& bytes) {
  const bool grows = bytes->bounds.max > most_bytes_set_aside && is_found(graph_, bytes);
  storages_.push_back(
      {.bytes = grows ? ir::value_of(bytes) : assembler_.expressions.upper_bound(bytes), .grows = grows});
  return storages_.size() - 1;
}

Planner::Home Planner::new_home(const ir::Expr& bytes) {
  const size_t storage = add_storage(bytes);
  return {Space::arena, static_cast<int64_t>(storage), storage};
}

void Planner::add_ports(const std::vector<graph::Port>& ports, Space space, std::vector<runtime::Port>& described) {
  for (const graph::Port& port : ports) {
    const graph::Tensor& tensor = graph_[port.tensor];
    const bool distinct = homes_.emplace(port.tensor, Home{space, std::ssize(described), add_storage(0)}).second;
    ensure(distinct, "the port '{}' shares its tensor with another", port.name);
    const bool found =
        std::ranges::any_of(tensor.shape, [&](const ir::Expr& extent) { return is_found(graph_, extent); });
    const int64_t max_bytes =
        found ? 0 : assembler_.expressions.upper_bound(ir::element_count(tensor.shape) * size_of(tensor.type));
    described.push_back({port.name, tensor.type, assembler_.expressions.add_all(tensor.shape), max_bytes, "", found});
    if (!port.required) continue;
    const graph::Array values = graph::materialize(*port.required);
    described.back().required.assign(reinterpret_cast<const char*>(values.bytes().data()), values.bytes().size());
  }
}

const Planner::Home& Planner::home_of(TensorId root) {
  if (!homes_.contains(root)) homes_[root] = new_home(span_bytes(root));
  return homes_[root];
}

Planner::Place Planner::place_at(const Home& home, const ir::Expr& offset, const ir::Expr& bytes) {
  ExpressionTable& expressions = assembler_.expressions;
  return {assembler_.add_buffer({home.space, home.base, expressions.add(home.offset + offset), expressions.add(bytes)}),
          home.storage};
}

Planner::Place Planner::locate(const schedule::BufferSource& binding, const schedule::Workload& workload) {
  const graph::ConstantPtr& weight =
      binding.weight || binding.tensor < 0 ? binding.weight : workload.graph[binding.tensor].constant;
  if (weight) return {assembler_.add_weight(weight, is_looked_up(workload.graph, weight))};
  const ir::Expr bytes = bytes_of(binding.buffer);
  if (binding.tensor < 0) return place_at(new_home(bytes), 0, bytes);

  const TensorId tensor = workload.original[binding.tensor];
  TensorId root = tensor;
  ir::Expr offset = 0;
  for (; partition_.layouts.at(root).storage != root; root = partition_.layouts.at(root).storage) {
    offset = offset + partition_.layouts.at(root).offset * size_of(graph_[root].type);
  }
  Place place = place_at(home_of(root), offset, bytes);
  if (root != tensor) place.slice = tensor;
  return place;
}

void Planner::record_use(const Place& place, bool written, int32_t user, std::vector<int32_t>& dependencies) {
  if (!place.storage) return;
  Storage& storage = storages_[*place.storage];
  if (storage.users.empty() || storage.users.back() != user) storage.users.push_back(user);
  if (written) {
    storage.writers.push_back(user);
    if (place.slice >= 0) slice_writers_[place.slice].push_back(user);
    return;
  }
  // A slice that no launch writes as a whole is a concatenation itself, of slices that were written before.
  const auto own = slice_writers_.find(place.slice);
  for (const int32_t writer : own != slice_writers_.end() ? own->second : storage.writers) {
    if (writer != user) dependencies.push_back(writer);
  }
}

}  // namespace weft::plan
