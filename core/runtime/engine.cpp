// The engine's memory, and the binding of launches. Its control flow is in steps.cpp.

#include "runtime/engine.h"

#include <algorithm>

namespace weft::runtime {
namespace {

template <class T>
void update(Call& call, T& field, T value) {
  if (field != value) ++call.revision;
  field = value;
}

void update(Call& call, std::span<int64_t> fields, std::span<const ExprId> values, const Shapes& shapes) {
  for (size_t i = 0; i < fields.size(); ++i) update(call, fields[i], shapes[values[i]]);
}

Call unbound_call(const Launch& launch, const EntryPoint& kernel, void* function) {
  Call call{.launch = &launch, .kernel = &kernel, .function = function};
  call.addresses.resize(launch.buffers.size());
  call.sizes.resize(launch.buffers.size());
  call.symbols.resize(launch.symbols.size());
  for (const TensorMap& map : launch.tensor_maps) {
    call.views.push_back({nullptr, std::vector<int64_t>(map.extents.size()), std::vector<int64_t>(map.strides.size())});
  }
  return call;
}

/// Adds launches that start only when all those before them have ended.
void append_after(std::vector<Launch>& launches, const std::vector<Launch>& more) {
  const auto first = static_cast<int32_t>(launches.size());
  std::vector<bool> is_awaited(launches.size());
  for (const Launch& launch : launches) {
    for (const int32_t dependency : launch.dependencies) is_awaited[dependency] = true;
  }
  std::vector<int32_t> last;
  for (int32_t i = 0; i < first; ++i) {
    if (!is_awaited[i]) last.push_back(i);
  }
  for (Launch launch : more) {
    for (int32_t& dependency : launch.dependencies) dependency += first;
    if (launch.dependencies.empty()) launch.dependencies = last;
    launches.push_back(std::move(launch));
  }
}

}  // namespace

Engine::Engine(const Executable& model, Queue& queue, Shapes& shapes, std::byte* arena, const std::vector<void*>& ports)
    : model_(model),
      plan_(model.plan()),
      queue_(queue),
      shapes_(shapes),
      arena_(arena),
      ports_(ports),
      growing_(plan_.outputs.size() + plan_.growing_count) {
  size_t most_values = 0;
  for (size_t i = 0; i < plan_.variants.size() && plan_.states.empty(); ++i) {
    const Variant& variant = plan_.variants[i];
    // A step's launches are prepared when it first runs, and its shapes are known.
    std::vector<Bound>& bounds = bounds_.emplace_back(variant.steps.size());
    if (variant.steps.empty()) bounds.push_back(prepare(variant.launches, Shapes(plan_, i)));
    for (const Step& step : variant.steps) most_values = std::max(most_values, step.symbols.size());
  }
  if (most_values > 0) values_ = model.device().allocate_pinned(most_values * sizeof(int64_t));
}

Engine::Growing* Engine::growing_of(const Buffer& buffer) {
  if (buffer.space == Space::growing) return &growing_[plan_.outputs.size() + buffer.base];
  return buffer.space == Space::output && plan_.outputs[buffer.base].found ? &growing_[buffer.base] : nullptr;
}

void Engine::reserve(BufferId id, const Step& step) {
  const Buffer& buffer = plan_.buffers[id];
  Growing* const growing = growing_of(buffer);
  if (growing == nullptr) return;
  // An empty tensor needs an address too.
  const int64_t needed = std::max(shapes_[buffer.offset] / 2 + shapes_[buffer.bytes] / 2 > limits.bytes
                                      ? INT64_MAX
                                      : shapes_[buffer.offset] + shapes_[buffer.bytes],
                                  int64_t{1});
  if (needed <= growing->bytes) return;
  int64_t room = limits.bytes + growing->bytes;
  for (const Growing& other : growing_) room -= other.bytes;
  if (needed > room) {
    // A loop writes a tensor that it stacks or extends a slice at a time.
    const int64_t whole = needed == INT64_MAX ? shapes_[buffer.bytes] : needed;
    throw Error(Status::over_limit, step.text + ": it leads to a tensor of " + std::to_string(whole) +
                                        " bytes, which passes the limit of " + std::to_string(limits.bytes) +
                                        " for all whose size follows from data");
  }
  const int64_t bytes = std::min(room, std::max(needed, growing->bytes + growing->bytes / 2));
  Allocation memory = model_.device().allocate(aligned_size(bytes));
  if (growing->memory) {
    queue_.copy(memory.get(), growing->memory.get(), growing->bytes);
    queue_.end(true);
  }
  *growing = {std::move(memory), bytes};
  ++growths_;
}

void Engine::reserve(std::span<const Launch> launches, const Step& step) {
  for (const Launch& launch : launches) {
    for (const BufferId buffer : launch.buffers) reserve(buffer, step);
  }
}

void* Engine::address(BufferId id, const Shapes& at) {
  const Buffer& buffer = plan_.buffers[id];
  const int64_t offset = at[buffer.offset];
  if (const Growing* growing = growing_of(buffer)) return growing->memory.get() + offset;
  switch (buffer.space) {
    case Space::state:
    case Space::input: return static_cast<std::byte*>(ports_[buffer.base]) + offset;
    case Space::output: return static_cast<std::byte*>(ports_[plan_.inputs.size() + buffer.base]) + offset;
    case Space::weights: return model_.weight(buffer.base) + offset;
    default: return arena_ + buffer.base + offset;
  }
}

void Engine::add_calls(Bound& bound, std::span<const Launch> launches) const {
  for (const Launch& launch : launches) {
    bound.calls.push_back(unbound_call(launch, plan_.kernels[launch.kernel], model_.functions_[launch.kernel].get()));
  }
}

bool Engine::is_current(const Bound& bound) const {
  return bound.sequence && bound.growths == growths_ && bound.symbols == shapes_.symbols() && bound.ports == ports_;
}

void Engine::stamp(Bound& bound, const Shapes& at) const {
  bound.symbols = at.symbols();
  bound.ports = ports_;
  bound.growths = growths_;
}

void Engine::bind(std::span<Call> calls, const Shapes& at) {
  for (Call& call : calls) {
    const Launch& launch = *call.launch;
    update(call, call.grid, launch.grid, at);
    update(call, call.symbols, launch.symbols, at);
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      update(call, call.addresses[i], address(launch.buffers[i], at));
      call.sizes[i] = at[plan_.buffers[launch.buffers[i]].bytes];
    }
    for (size_t i = 0; i < launch.tensor_maps.size(); ++i) {
      const TensorMap& map = launch.tensor_maps[i];
      void* start = static_cast<std::byte*>(address(map.source, at)) + at[map.offset] * size_of(map.type);
      update(call, call.views[i].address, start);
      update(call, call.views[i].extents, map.extents, at);
      update(call, call.views[i].strides, map.strides, at);
    }
  }
}

Engine::Bound Engine::prepare(std::span<const Launch> launches, const Shapes& at) {
  Bound bound;
  add_calls(bound, launches);
  bind(bound.calls, at);
  stamp(bound, at);
  bound.sequence = queue_.prepare(bound.calls);
  return bound;
}

void Engine::choose() {
  current_ = shapes_.variant();
  if (!variant().steps.empty() || is_current(bounds_[current_][0])) return;
  bind(bounds_[current_][0].calls, shapes_);
  stamp(bounds_[current_][0], shapes_);
}

void Engine::run_joined(const std::vector<size_t>& variants, const std::vector<int64_t>& values) {
  auto& [launches, bound, bound_values] = joined_[variants];
  if (launches.empty()) {
    for (const size_t number : variants) append_after(launches, plan_.variants[number].launches);
    add_calls(bound, launches);
  }
  if (bound_values != values) {
    std::span<Call> rest = bound.calls;
    for (size_t i = 0; i < variants.size(); ++i) {
      const size_t count = plan_.variants[variants[i]].launches.size();
      shapes_.assign(0, values[i]);
      bind(rest.first(count), shapes_);
      rest = rest.subspan(count);
    }
    bound_values = values;
  }
  if (!bound.sequence) bound.sequence = queue_.prepare(bound.calls);
  bound.sequence->run();
}

void Engine::set_up() {
  const Bound setup = prepare(plan_.setup.launches, shapes_);
  setup.sequence->run();
  for (const auto& [to, from] : plan_.setup.copies) {
    queue_.copy(address(to, shapes_), address(from, shapes_), shapes_[plan_.buffers[from].bytes]);
  }
  queue_.end(true);
}

}  // namespace weft::runtime
