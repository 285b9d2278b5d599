#include "runtime/executable.h"

#include <algorithm>

#include "runtime/fixed_input.h"

namespace weft::runtime {
namespace {

/// Launches with the values that they have for one choice of shapes and addresses.
struct Bound {
  std::vector<Call> calls;
  std::unique_ptr<Sequence> sequence;
  std::vector<int64_t> symbols;
  std::vector<void*> ports;
};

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

bool overlap(const void* first, int64_t first_bytes, const void* second, int64_t second_bytes) {
  const auto left = reinterpret_cast<intptr_t>(first);
  const auto right = reinterpret_cast<intptr_t>(second);
  return std::max(left, right) < std::min(left + first_bytes, right + second_bytes);
}

}  // namespace

Executable::Executable(std::shared_ptr<Device> device, Plan plan, std::span<const Code> code)
    : device_(std::move(device)), plan_(std::move(plan)) {
  if (code.size() != plan_.kernels.size()) throw Error(Status::invalid_argument, "the code does not match the plan");
  device_->check(plan_);
  for (size_t i = 0; i < code.size(); ++i) functions_.push_back(device_->load(plan_.kernels[i], code[i]));
  weights_ = device_->allocate(plan_.weight_bytes);
}

void Executable::write_weights(int64_t offset, std::span<const std::byte> bytes) {
  if (offset < 0 || offset + std::ssize(bytes) > plan_.weight_bytes) {
    throw Error(Status::invalid_argument,
                "a weight lies outside the plan's " + std::to_string(plan_.weight_bytes) + " bytes");
  }
  device_->copy(weights_.get() + offset, bytes.data(), bytes.size());
}

std::byte* Executable::weight(int64_t offset) const {
  const auto placed = placed_.find(offset);
  return placed != placed_.end() ? placed->second.get() : weights_.get() + offset;
}

/// Ports are numbered here with the inputs first, then the outputs.
struct Context::State {
  explicit State(std::shared_ptr<const Executable> shared);

  const Port& port(size_t number) const;
  std::string title(size_t number) const;
  void* address(BufferId id, const Shapes& at) const;
  Bound prepare(const std::vector<Launch>& launches, const Shapes& at);
  void bind(Bound& bound, const Shapes& at) const;
  void place(size_t number, const TensorRef& tensor);
  void check_overlaps() const;
  bool accept(std::span<const TensorRef> inputs, std::span<const TensorRef> outputs);
  void copy_in(std::span<const TensorRef> inputs, std::optional<Stream> stream, bool waits);
  Sequence& timed(int repeats);

  std::shared_ptr<const Executable> model;
  const Plan& plan;
  Device& device;
  Shapes shapes;
  Allocation arena;
  std::vector<void*> staging;  ///< For each port, where a tensor goes that kernels cannot use in place.
  std::vector<void*> ports;    ///< Where kernels find each: the caller's tensor, or its staging.
  std::vector<void*> given;    ///< The caller's tensors.
  std::vector<int64_t> sizes;
  std::map<size_t, FixedInput> fixed;  ///< By port.
  std::unique_ptr<Queue> queue;
  std::vector<Bound> variants;
  size_t current = 0;
};

Context::State::State(std::shared_ptr<const Executable> shared)
    : model(std::move(shared)), plan(model->plan_), device(*model->device_), shapes(plan) {
  const size_t count = plan.inputs.size() + plan.outputs.size();
  std::vector<int64_t> offsets = {aligned_size(plan.arena_bytes)};
  for (size_t i = 0; i < count; ++i) offsets.push_back(offsets.back() + aligned_size(port(i).max_bytes));
  // The spare end gives empty tensors an address too.
  arena = device.allocate(offsets.back() + buffer_alignment);
  for (size_t i = 0; i < count; ++i) staging.push_back(arena.get() + offsets[i]);
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    if (!port(i).required.empty()) fixed.try_emplace(i, port(i), device, staging[i]);
  }
  ports = staging;
  given.resize(count);
  sizes.resize(count);
  queue = device.make_queue();
  for (size_t i = 0; i < plan.variants.size(); ++i) {
    variants.push_back(prepare(plan.variants[i].launches, Shapes(plan, i)));
  }
}

const Port& Context::State::port(size_t number) const {
  return number < plan.inputs.size() ? plan.inputs[number] : plan.outputs[number - plan.inputs.size()];
}

std::string Context::State::title(size_t number) const {
  return (number < plan.inputs.size() ? "input '" : "output '") + port(number).name + "'";
}

void* Context::State::address(BufferId id, const Shapes& at) const {
  const Buffer& buffer = plan.buffers[id];
  const int64_t offset = at[buffer.offset];
  switch (buffer.space) {
    case Space::input: return static_cast<std::byte*>(ports[buffer.base]) + offset;
    case Space::output: return static_cast<std::byte*>(ports[plan.inputs.size() + buffer.base]) + offset;
    case Space::weights: return model->weight(buffer.base) + offset;
    default: return arena.get() + buffer.base + offset;
  }
}

Bound Context::State::prepare(const std::vector<Launch>& launches, const Shapes& at) {
  Bound bound;
  for (const Launch& launch : launches) {
    bound.calls.push_back(unbound_call(launch, plan.kernels[launch.kernel], model->functions_[launch.kernel].get()));
  }
  bind(bound, at);
  bound.sequence = queue->prepare(bound.calls);
  return bound;
}

void Context::State::bind(Bound& bound, const Shapes& at) const {
  bound.symbols = at.symbols();
  bound.ports = ports;
  for (Call& call : bound.calls) {
    const Launch& launch = *call.launch;
    update(call, call.grid, launch.grid, at);
    update(call, call.symbols, launch.symbols, at);
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      update(call, call.addresses[i], address(launch.buffers[i], at));
      call.sizes[i] = at[plan.buffers[launch.buffers[i]].bytes];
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

void Context::State::place(size_t number, const TensorRef& tensor) {
  const int64_t bytes = shapes.bytes(port(number));
  if (bytes > 0 && tensor.data == nullptr) throw Error(Status::invalid_argument, title(number) + " has no data");
  const bool on_device = tensor.memory == Memory::device;
  if (bytes > 0 && on_device && tensor.data != ports[number] && !device.reaches(tensor.data)) {
    throw Error(Status::invalid_argument, title(number) + " is not in the memory of the model's device");
  }
  const size_t alignment = std::max<size_t>(device.alignment(), size_of(tensor.type));
  const bool aligned = reinterpret_cast<uintptr_t>(tensor.data) % alignment == 0;
  const bool in_place = bytes > 0 && aligned && (on_device || device.uses_host_memory()) && !fixed.contains(number);
  ports[number] = in_place ? tensor.data : staging[number];
  given[number] = tensor.data;
  sizes[number] = bytes;
}

void Context::State::check_overlaps() const {
  for (size_t output = plan.inputs.size(); output < given.size(); ++output) {
    for (size_t other = 0; other < output; ++other) {
      if (overlap(given[output], sizes[output], given[other], sizes[other])) {
        throw Error(Status::invalid_argument, title(output) + " overlaps " + title(other));
      }
    }
  }
}

/// Returns whether any tensor that kernels use is in host memory.
bool Context::State::accept(std::span<const TensorRef> inputs, std::span<const TensorRef> outputs) {
  shapes.set_inputs(inputs);
  shapes.check_outputs(outputs);
  bool any_on_host = false;
  for (size_t i = 0; i < ports.size(); ++i) {
    const TensorRef& tensor = i < inputs.size() ? inputs[i] : outputs[i - inputs.size()];
    place(i, tensor);
    any_on_host = any_on_host || (tensor.memory == Memory::host && sizes[i] > 0 && !fixed.contains(i));
  }
  check_overlaps();
  return any_on_host;
}

void Context::State::copy_in(std::span<const TensorRef> inputs, std::optional<Stream> stream, bool waits) {
  queue->begin(stream);
  if (waits && queue->capturing()) {
    throw Error(Status::invalid_argument, "the stream is being captured, so the tensors must be in device memory");
  }
  for (auto& [i, input] : fixed) input.check(inputs[i], sizes[i], *queue, waits);
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    if (ports[i] != given[i] && !fixed.contains(i)) queue->copy(ports[i], given[i], sizes[i]);
  }
}

Sequence& Context::State::timed(int repeats) {
  if (repeats < 1) throw Error(Status::invalid_argument, "a timing needs at least one run");
  queue->begin(std::nullopt);
  return *variants[current].sequence;
}

Context::Context(std::shared_ptr<const Executable> model) : state_(std::make_unique<State>(std::move(model))) {}

Context::~Context() = default;

void Context::claim_memory() {
  State& state = *state_;
  if (state.device.uses_host_memory()) state.device.fill(state.arena.get(), {}, state.plan.arena_bytes);
}

void Context::set_up(std::span<const TensorRef> inputs, std::span<const TensorRef> outputs) {
  State& state = *state_;
  state.accept(inputs, outputs);
  state.copy_in(inputs, std::nullopt, true);
  const Bound setup = state.prepare(state.plan.setup.launches, state.shapes);
  setup.sequence->run();
  for (const auto& [to, from] : state.plan.setup.copies) {
    state.queue->copy(state.address(to, state.shapes), state.address(from, state.shapes),
                      state.shapes[state.plan.buffers[from].bytes]);
  }
  state.queue->end(true);
}

void Context::run(std::span<const TensorRef> inputs, std::span<const TensorRef> outputs, std::optional<Stream> stream) {
  State& state = *state_;
  const bool waits = state.accept(inputs, outputs) || !stream;
  state.current = state.shapes.variant();
  Bound& bound = state.variants[state.current];
  if (bound.symbols != state.shapes.symbols() || bound.ports != state.ports) state.bind(bound, state.shapes);

  state.copy_in(inputs, stream, waits);
  bound.sequence->run();
  for (size_t i = inputs.size(); i < state.ports.size(); ++i) {
    if (state.ports[i] != state.given[i]) state.queue->copy(state.given[i], state.ports[i], state.sizes[i]);
  }
  state.queue->end(waits);
}

double Context::time(int repeats) { return state_->timed(repeats).time(repeats); }

std::vector<Interval> Context::trace() { return state_->timed(1).trace(); }

const std::vector<Launch>& Context::launches() const { return state_->plan.variants[state_->current].launches; }

}  // namespace weft::runtime
