#include "runtime/executable.h"

#include <algorithm>

#include "runtime/engine.h"
#include "runtime/fixed_input.h"

namespace weft::runtime {
namespace {

/// SplitMix64. From the seed 0 it first gives 0, which is the key that the reference evaluator takes.
uint64_t next_random(uint64_t& state) {
  uint64_t x = state;
  state += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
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
  void place(size_t number, const OutputBuffer& buffer);
  bool place_all(std::span<const TensorRef> inputs, std::span<const OutputBuffer> outputs);
  void check_overlaps() const;
  bool accept(std::span<const TensorRef> inputs, std::span<const TensorRef> outputs);
  void copy_in(std::span<const TensorRef> inputs, std::optional<Stream> stream, bool waits);
  void execute(std::span<const TensorRef> inputs, std::optional<Stream> stream, bool waits);
  bool copy_out(size_t output, const OutputBuffer& buffer);
  Engine& timed(int repeats);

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
  std::vector<OutputBuffer> buffers;   ///< The outputs of `accept`.
  std::vector<bool> held;              ///< The outputs that did not fit in the last run.
  uint64_t random = 0;
  std::unique_ptr<Queue> queue;
  std::optional<Engine> engine;
};

Context::State::State(std::shared_ptr<const Executable> shared)
    : model(std::move(shared)), plan(model->plan()), device(model->device()), shapes(plan) {
  if (!plan.states.empty()) {
    throw Error(Status::invalid_argument, "the model keeps its own cache, so it runs in a batch of sequences");
  }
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
  buffers.resize(plan.outputs.size());
  held.resize(plan.outputs.size());
  queue = device.make_queue();
  engine.emplace(*model, *queue, shapes, arena.get(), ports);
}

const Port& Context::State::port(size_t number) const {
  return number < plan.inputs.size() ? plan.inputs[number] : plan.outputs[number - plan.inputs.size()];
}

std::string Context::State::title(size_t number) const {
  return (number < plan.inputs.size() ? "input '" : "output '") + port(number).name + "'";
}

void Context::State::place(size_t number, const OutputBuffer& tensor) {
  const int64_t needed = port(number).found ? tensor.capacity : shapes.bytes(port(number));
  const int64_t bytes = needed <= tensor.capacity ? needed : 0;
  if (bytes > 0 && tensor.data == nullptr) throw Error(Status::invalid_argument, title(number) + " has no data");
  const bool on_device = tensor.memory == Memory::device;
  if (bytes > 0 && on_device && tensor.data != ports[number] && !device.reaches(tensor.data)) {
    throw Error(Status::invalid_argument, title(number) + " is not in the memory of the model's device");
  }
  const size_t alignment = std::max<size_t>(device.alignment(), size_of(port(number).type));
  const bool aligned = reinterpret_cast<uintptr_t>(tensor.data) % alignment == 0;
  const bool in_place = bytes > 0 && aligned && (on_device || device.uses_host_memory()) && !fixed.contains(number) &&
                        !port(number).found;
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
bool Context::State::place_all(std::span<const TensorRef> inputs, std::span<const OutputBuffer> outputs) {
  held.assign(held.size(), false);
  bool any_on_host = false;
  for (size_t i = 0; i < ports.size(); ++i) {
    const OutputBuffer buffer = i < inputs.size()
                                    ? OutputBuffer{inputs[i].data, shapes.bytes(port(i)), inputs[i].memory}
                                    : outputs[i - inputs.size()];
    place(i, buffer);
    any_on_host = any_on_host || (buffer.memory == Memory::host && sizes[i] > 0 && !fixed.contains(i));
  }
  check_overlaps();
  return any_on_host;
}

bool Context::State::accept(std::span<const TensorRef> inputs, std::span<const TensorRef> outputs) {
  shapes.set_inputs(inputs);
  shapes.check_outputs(outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    int64_t bytes = size_of(outputs[i].type);
    for (const int64_t extent : outputs[i].shape) {
      if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) shapes.check_output(i, outputs[i]);
    }
    buffers[i] = {outputs[i].data, bytes, outputs[i].memory};
  }
  return place_all(inputs, buffers);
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

void Context::State::execute(std::span<const TensorRef> inputs, std::optional<Stream> stream, bool waits) {
  for (size_t i = 0; i < plan.symbols.size(); ++i) {
    if (plan.symbols[i].giver != Giver::chance) continue;
    shapes.assign(static_cast<int32_t>(i), static_cast<int64_t>(next_random(random)) & plan.symbols[i].max);
  }
  engine->cancelled = false;
  engine->choose();
  copy_in(inputs, stream, waits);
  engine->run();
}

/// Returns whether it fits.
bool Context::State::copy_out(size_t output, const OutputBuffer& buffer) {
  const int64_t bytes = shapes.bytes(plan.outputs[output]);
  if (bytes > buffer.capacity) return false;
  const void* from = plan.outputs[output].found ? engine->found_output(output) : ports[plan.inputs.size() + output];
  if (from != buffer.data) queue->copy(buffer.data, from, bytes);
  return true;
}

Engine& Context::State::timed(int repeats) {
  if (repeats < 1) throw Error(Status::invalid_argument, "a timing needs at least one run");
  queue->begin(std::nullopt);
  return *engine;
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
  state.engine->set_up();
}

void Context::run(std::span<const TensorRef> inputs, std::span<const TensorRef> outputs, std::optional<Stream> stream) {
  State& state = *state_;
  const bool waits = state.accept(inputs, outputs) || !stream;
  state.execute(inputs, stream, waits);
  for (size_t i = 0; i < outputs.size(); ++i) state.copy_out(i, state.buffers[i]);
  state.queue->end(waits);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (state.plan.outputs[i].found) state.shapes.check_output(i, outputs[i]);
  }
}

bool Context::run_into(std::span<const TensorRef> inputs, std::span<const OutputBuffer> outputs,
                       std::optional<Stream> stream) {
  State& state = *state_;
  state.shapes.set_inputs(inputs);
  if (outputs.size() != state.plan.outputs.size()) {
    throw Error(Status::invalid_argument, "the model has " + std::to_string(state.plan.outputs.size()) +
                                              " outputs, but the call has " + std::to_string(outputs.size()));
  }
  const bool waits = state.place_all(inputs, outputs) || !stream;
  state.execute(inputs, stream, waits);
  for (size_t i = 0; i < outputs.size(); ++i) state.held[i] = !state.copy_out(i, outputs[i]);
  state.queue->end(waits);
  return std::ranges::count(state.held, true) == 0;
}

void Context::fetch(size_t output, const OutputBuffer& buffer, std::optional<Stream> stream) {
  State& state = *state_;
  if (output >= state.held.size() || !state.held[output]) {
    throw Error(Status::invalid_argument, "the last run left no output " + std::to_string(output) + " to fetch");
  }
  const std::string title = state.title(state.plan.inputs.size() + output);
  if (buffer.data == nullptr) throw Error(Status::invalid_argument, title + " has no data");
  if (buffer.memory == Memory::device && !state.device.reaches(buffer.data)) {
    throw Error(Status::invalid_argument, title + " is not in the memory of the model's device");
  }
  state.queue->begin(stream);
  if (!state.copy_out(output, buffer)) {
    throw Error(Status::too_small, title + " needs " + std::to_string(state.shapes.bytes(state.plan.outputs[output])) +
                                       " bytes, and its buffer has " + std::to_string(buffer.capacity));
  }
  state.queue->end(buffer.memory == Memory::host || !stream);
}

const Shapes& Context::shapes() const { return state_->shapes; }

void Context::set_limits(const Limits& limits) {
  state_->engine->limits = {std::min(limits.bytes, int64_t{1} << 60), limits.iterations};
}

void Context::seed(uint64_t seed) { state_->random = seed; }

void Context::cancel() { state_->engine->cancelled = true; }

double Context::time(int repeats) { return state_->timed(repeats).time(repeats); }

std::vector<Interval> Context::trace() { return state_->timed(1).trace(); }

const std::vector<Launch>& Context::launches() const { return state_->engine->variant().launches; }

}  // namespace weft::runtime
