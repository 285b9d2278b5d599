#include "worker/executor.h"

#include <algorithm>
#include <numeric>

#include "export/trial.h"
#include "plan/sim_device.h"
#include "protocol/data.h"
#include "support/hash.h"
#include "support/product.h"
#include "worker/baseline.h"
#include "worker/benchmark.h"
#include "worker/child.h"
#include "worker/store.h"
#include "worker/threads_apart.h"
#include "worker/timing.h"

namespace weft::worker {
namespace {

constexpr double reference_seconds = 1800;  // A rule-based kernel is slow, and the simulator far slower.

/// Whether its elements fill `span` in row-major order, and there are some.
bool is_dense(const Fill& fill, int64_t span) {
  int64_t count = 1;
  for (size_t axis = fill.shape.size(); axis-- > 0; count *= fill.shape[axis]) {
    if (fill.shape[axis] > 1 && fill.strides.at(axis) != count) return false;
  }
  return count == span && count > 0;
}

/// Tensors in the device's memory.
class DeviceTensors {
 public:
  explicit DeviceTensors(runtime::Device& device) : device_(&device) {}

  void add(DType type, std::vector<int64_t> shape) {
    const size_t size = product_of<size_t>(shape) * size_of(type);
    memory_.push_back(device_->allocate(std::max<size_t>(size, 1)));
    sizes_.push_back(size);
    tensors_.push_back({memory_.back().get(), type, shapes_.emplace_back(std::move(shape)), runtime::Memory::device});
  }
  void add(const graph::Array& values) {
    add(values.type(), values.shape());
    if (sizes_.back() > 0) device_->copy(tensors_.back().data, values.bytes().data(), sizes_.back());
  }
  /// A dense tensor is made on the device by doubling its period, so a large one never passes through the host.
  void add(const Fill& fill, int64_t span) {
    if (!is_dense(fill, span)) return add(make_memory(fill, span));
    add(fill.type, {span});
    const graph::Array period = make_period(fill);
    std::byte* memory = memory_.back().get();
    const size_t size = sizes_.back();
    device_->copy(memory, period.bytes().data(), period.bytes().size());
    for (size_t done = period.bytes().size(); done < size; done *= 2) {
      device_->copy(memory + done, memory, std::min(done, size - done));
    }
  }
  void add_outputs(const runtime::Plan& plan, const DeviceTensors& inputs) {
    runtime::Shapes shapes(plan);
    shapes.set_inputs(inputs.tensors());
    for (const runtime::Port& port : plan.outputs) {
      add(port.type, port.found ? std::vector<int64_t>{0} : shapes.shape(port));
    }
    fill_with_poison();
  }

  std::vector<runtime::OutputBuffer> buffers() const {
    std::vector<runtime::OutputBuffer> all;
    all.reserve(tensors_.size());
    for (size_t i = 0; i < tensors_.size(); ++i) {
      all.push_back({tensors_[i].data, static_cast<int64_t>(sizes_[i]), runtime::Memory::device});
    }
    return all;
  }

  void fill_with_poison() const {
    for (size_t i = 0; i < sizes_.size(); ++i) {
      if (sizes_[i] > 0) device_->fill(tensors_[i].data, poison, sizes_[i]);
    }
  }
  /// Copies them to the host, into `arrays` if those are there already.
  void fetch(std::vector<graph::Array>& arrays) const {
    for (size_t i = 0; i < tensors_.size(); ++i) {
      if (i == arrays.size())
        arrays.emplace_back(tensors_[i].type, std::vector(tensors_[i].shape.begin(), tensors_[i].shape.end()));
      if (sizes_[i] > 0) device_->copy(arrays[i].mutable_bytes().data(), tensors_[i].data, sizes_[i]);
    }
  }

  std::span<const runtime::TensorRef> tensors() const { return tensors_; }
  size_t bytes() const { return std::accumulate(sizes_.begin(), sizes_.end(), size_t{0}); }

 private:
  runtime::Device* device_;
  std::vector<runtime::Allocation> memory_;
  std::vector<size_t> sizes_;
  std::list<std::vector<int64_t>> shapes_;
  std::vector<runtime::TensorRef> tensors_;
};

struct MissingWeights {};

struct BadReference {
  std::string message;
};

void check_samples(const graph::Array& output, const Samples& samples, const Tolerance& tolerance) {
  std::vector<double> found;
  found.reserve(samples.offsets.size());
  for (const int64_t offset : samples.offsets) {
    ensure(offset >= 0 && offset < output.size(), "a sample lies at {}, outside its output", offset);
    found.push_back(output.real_at(offset));
  }
  const std::vector<int64_t> shape = {static_cast<int64_t>(found.size())};
  // A long sum in float32, one term after another, is further from the exact one than kernels are from each other.
  const Tolerance sampled = {2 * tolerance.error, 4 * tolerance.strays};
  const DType type = is_float(output.type()) ? output.type() : DType::f64;
  const Agreement result =
      compare(graph::Array::of(type, shape, found), graph::Array::of(type, shape, samples.values), sampled);
  if (!result.mismatch.empty()) {
    throw BadReference{"the rule-based kernel disagrees with the reference evaluator at sampled positions: " +
                       result.mismatch};
  }
}

void read_pieces(const Setup& setup, const std::vector<Piece>& pieces,
                 const std::function<void(int64_t, std::span<const std::byte>)>& receive) {
  const Store store(weights_folder(setup));
  for (const Piece& piece : pieces) {
    if (piece.digest.empty()) {
      receive(piece.offset, std::as_bytes(std::span(piece.bytes)));
      continue;
    }
    const std::optional<MappedFile> stored = store.map(piece.digest);
    if (!stored) throw MissingWeights();
    receive(piece.offset, stored->bytes());
  }
}

}  // namespace

struct Executor::Loaded {
  std::optional<Stamps> stamps;
  std::optional<runtime::SharedLibrary> library;
  std::shared_ptr<runtime::Executable> model;
  std::optional<runtime::Context> context;
};

/// A model that stays loaded between the turns of a comparison.
struct Executor::Held {
  std::unique_ptr<Loaded> loaded;
  DeviceTensors inputs;
  DeviceTensors outputs;
};

/// A problem's inputs on the device, and the checked outputs of its rule-based kernel.
struct Executor::Fixture {
  std::string key;
  DeviceTensors inputs;
  DeviceTensors outputs;
  std::vector<graph::Array> expected;
  std::vector<graph::Array> actual;
  double seconds = 0;  ///< That the rule-based kernel took.
};

std::string weights_folder(const Setup& setup) {
  return join_path(setup.local ? setup.scratch : setup.cache, "weights");
}

Executor::Executor(Setup setup) : setup_(std::move(setup)) {}

Executor::~Executor() = default;

Reply Executor::serve(const Job& job) {
  try {
    if (std::holds_alternative<Describe>(job.request)) return describe_gpu();
    if (const auto* request = std::get_if<RunLibrary>(&job.request)) return run_library(*request);
    if (const auto* request = std::get_if<Release>(&job.request)) {
      held_.erase(request->name);
      return {};
    }
    if (const auto* request = std::get_if<TimeHeld>(&job.request)) {
      const auto held = held_.find(request->name);
      if (held == held_.end()) return failure(Status::missing_weights, "the worker no longer holds the model");
      const Deadline deadline(job.target.backend == Backend::cuda ? 300 : 0);
      return {.benchmark = time_turn(*held->second->loaded->context, request->seconds)};
    }
    open_device(job.target);
    if (const auto* request = std::get_if<Measure>(&job.request)) return measure(*request);
    if (const auto* request = std::get_if<Run>(&job.request)) return run(*request);
    const Deadline deadline(300);
    return {.baseline = time_baseline(std::get<TimeBaseline>(job.request), target_, *device_, setup_.gpu)};
  } catch (const MissingWeights&) {
    return failure(Status::missing_weights, "the worker's copy of the weights was removed or damaged");
  } catch (const BadReference& fault) {
    return failure(Status::bad_reference, fault.message);
  }
}

/// 0 if the GPU has no clusters, or cannot be opened now. It can be described even so.
int64_t Executor::largest_cluster(int capability) {
  if (capability < 90) return 0;
  try {
    gpu_ = runtime::open_cuda(static_cast<int>(setup_.gpu));
    return runtime::largest_cluster(static_cast<int>(setup_.gpu));
  } catch (const runtime::Error&) {
    return 0;
  }
}

Reply Executor::describe_gpu() {
  try {
    const runtime::GpuProperties gpu = runtime::describe_gpu(static_cast<int>(setup_.gpu));
    return {.device = {.target = {.backend = Backend::cuda,
                                  .name = gpu.name,
                                  .architecture = fmt::format("sm_{}", gpu.capability),
                                  .processors = gpu.processors,
                                  .capability = gpu.capability,
                                  .max_threads = gpu.max_threads,
                                  .shared_bytes = gpu.shared_bytes,
                                  .l1_bytes = gpu.shared_bytes + (29 << 10),  // As on every GPU since sm_80.
                                  .l2_bytes = gpu.l2_bytes,
                                  .max_cluster = largest_cluster(gpu.capability)}}};
  } catch (const runtime::Error& error) {
    return {.device = {.absence = error.what()}};
  }
}

void Executor::forget() {
  model_key_.clear();
  model_.reset();
  fixtures_.clear();
}

void Executor::open_device(const Target& target) {
  if (device_ && target.backend == target_.backend && target.processors == target_.processors) return;
  forget();
  device_.reset();
  switch (target.backend) {
    case Backend::cpu: device_ = runtime::open_cpu(static_cast<int>(target.processors)); break;
    case Backend::cuda: device_ = runtime::open_cuda(static_cast<int>(setup_.gpu)); break;
    case Backend::sim: device_ = plan::open_sim(); break;
  }
  target_ = target;
}

std::unique_ptr<Executor::Loaded> Executor::load(const Module& module, bool stamped) const {
  auto loaded = std::make_unique<Loaded>();
  runtime::Plan plan = runtime::parse_plan(module.plan);
  if (stamped) loaded->stamps.emplace(*device_, plan);
  if (!target_.is_gpu() && !plan.kernels.empty()) {
    // The loader knows libraries by their paths, so each gets a new one.
    const TemporaryFolder folder(setup_.scratch);
    write_file(folder / "kernels.so", module.binaries.at(0));
    loaded->library.emplace(folder / "kernels.so");
  }
  std::vector<runtime::Code> code;
  code.reserve(plan.kernels.size());
  for (const runtime::EntryPoint& kernel : plan.kernels) {
    code.push_back(loaded->library ? runtime::Code{.entry = loaded->library->find(kernel.entry)}
                                   : runtime::Code{.image = module.binaries.at(code.size())});
  }
  loaded->model = std::make_shared<runtime::Executable>(device_, std::move(plan), code);
  if (loaded->model->plan().states.empty()) loaded->context.emplace(loaded->model);
  return loaded;
}

Executor::Fixture& Executor::fixture_for(const Problem& problem) {
  const auto known =
      std::find_if(fixtures_.begin(), fixtures_.end(), [&](const Fixture& f) { return f.key == problem.key; });
  if (known != fixtures_.end()) {
    fixtures_.splice(fixtures_.begin(), fixtures_, known);
    return fixtures_.front();
  }
  const size_t allowance = target_.backend == Backend::cuda ? size_t{6} << 30 : size_t{1} << 30;
  size_t held = 0;
  fixtures_.remove_if([&](const Fixture& f) { return (held += f.inputs.bytes() + 3 * f.outputs.bytes()) > allowance; });

  const Deadline deadline(reference_seconds);
  const std::unique_ptr<Loaded> reference = load(problem.reference);
  const runtime::Plan& plan = reference->model->plan();
  const runtime::Shapes shapes(plan);
  Fixture fixture = {problem.key, DeviceTensors(*device_), DeviceTensors(*device_)};
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    fixture.inputs.add(problem.inputs.at(i), shapes.shape(plan.inputs[i]).at(0));
  }
  fixture.outputs.add_outputs(plan, fixture.inputs);
  reference->context->set_up(fixture.inputs.tensors(), fixture.outputs.tensors());
  const Stopwatch watch;
  reference->context->run(fixture.inputs.tensors(), fixture.outputs.tensors());
  fixture.seconds = watch.seconds();
  fixture.outputs.fetch(fixture.expected);
  for (size_t i = 0; i < fixture.expected.size(); ++i)
    check_samples(fixture.expected[i], problem.outputs.at(i), problem.tolerance);
  return fixtures_.emplace_front(std::move(fixture));
}

Measurement Executor::try_candidate(const Measure& request, Fixture& fixture) {
  const std::unique_ptr<Loaded> candidate = load(request.candidate);
  runtime::Context& context = *candidate->context;
  const double patience = request.effort.patience + 5 * fixture.seconds * static_cast<double>(request.length);
  fixture.outputs.fill_with_poison();
  {
    const Deadline deadline(patience);
    context.set_up(fixture.inputs.tensors(), fixture.outputs.tensors());
    context.run(fixture.inputs.tensors(), fixture.outputs.tensors());
  }
  const auto apart = target_.backend == Backend::cpu ? std::make_unique<ThreadsApart>() : nullptr;
  const auto time_chain = [&](int repeats) {
    const Deadline deadline(patience);
    return context.time(repeats);
  };
  const Timing timing = time_runs(time_chain, request.length, request.effort);

  // What is checked is the output of the timed runs, where a race or a counter that is not reset would show.
  fixture.outputs.fetch(fixture.actual);
  double error = 0;
  for (size_t i = 0; i < fixture.actual.size(); ++i) {
    const Agreement result = compare(fixture.actual[i], fixture.expected[i], request.problem.tolerance);
    error = std::max(error, result.error);
    if (result.mismatch.empty()) continue;
    return {.outcome = Outcome::wrong,
            .reason = fmt::format("output {} is not the rule-based kernel's: {}", i, result.mismatch),
            .error = error};
  }
  return {.outcome = Outcome::passed, .microseconds = timing.median, .spread = timing.spread, .error = error};
}

Reply Executor::measure(const Measure& request) {
  for (bool crowded = model_ || fixtures_.size() > 1;; crowded = false) {
    Measurement result = {.outcome = Outcome::out_of_memory, .reason = "the host ran out of memory"};
    try {
      Fixture& fixture = fixture_for(request.problem);
      if (request.candidate.plan.empty()) return {.measurement = {.outcome = Outcome::passed}};
      result = try_candidate(request, fixture);
    } catch (const runtime::Error& error) {
      result = {error.status() == runtime::Status::out_of_memory ? Outcome::out_of_memory : Outcome::crashed,
                error.what()};
    } catch (const Error& error) {
      // The simulator's findings are the candidate's faults. Others, such as a full disk, are not.
      if (target_.backend != Backend::sim) throw;
      result = {Outcome::crashed, error.what()};
    } catch (const std::bad_alloc&) {
      result.outcome = Outcome::out_of_memory;
    }
    // A wrong kernel may have written over its inputs.
    if (result.outcome == Outcome::wrong) fixtures_.pop_front();
    if (result.outcome != Outcome::out_of_memory || !crowded) return {.measurement = result};
    forget();
  }
}

Reply Executor::run(const Run& request) {
  Hasher key;
  key.add(request.module.plan);
  for (const std::string& binary : request.module.binaries) key.add(binary);
  for (const Piece& piece : request.weights) key.add(piece.offset).add(piece.digest).add(piece.bytes);
  if (model_key_ != key.digest()) {
    forget();
    model_ = load(request.module, request.stamped);
    read_pieces(setup_, request.weights,
                [&](int64_t offset, auto bytes) { model_->model->write_weights(offset, bytes); });
    model_key_ = key.digest();
  }
  if (!model_->context && request.benchmark) return {.outputs = {exporting::time_steps(model_->model, request.inputs)}};
  if (!model_->context) return {.outputs = exporting::run_trial(model_->model, request.inputs)};
  DeviceTensors inputs(*device_);
  for (size_t i = 0; i < std::max(request.places.size(), request.inputs.size()); ++i) {
    inputs.add(request.inputs.at(request.places.empty() ? i : request.places.at(i)));
  }
  DeviceTensors outputs(*device_);
  outputs.add_outputs(model_->model->plan(), inputs);
  {
    // No model takes a GPU this long. On a CPU there is no telling.
    const Deadline deadline(target_.backend == Backend::cuda ? 300 : 0);
    model_->context->seed(0);  // So that a check draws the same random numbers as its reference.
    model_->context->run_into(inputs.tensors(), outputs.buffers());
  }
  Reply reply;
  if (!request.hold.empty()) {
    model_key_.clear();
    held_[request.hold] = std::make_unique<Held>(Held{std::move(model_), std::move(inputs), std::move(outputs)});
  } else if (request.benchmark) {
    reply.benchmark = model_->stamps ? trace(*model_->context, *model_->stamps) : benchmark(*model_->context);
  } else {
    outputs.fetch(reply.outputs);
    const std::vector<runtime::Port>& ports = model_->model->plan().outputs;
    for (size_t i = 0; i < ports.size(); ++i) {
      if (!ports[i].found) continue;
      reply.outputs[i] = graph::Array(ports[i].type, model_->context->shapes().shape(ports[i]));
      const std::span bytes = reply.outputs[i].mutable_bytes();
      if (!bytes.empty()) model_->context->fetch(i, {bytes.data(), std::ssize(bytes)});
    }
  }
  return reply;
}

Reply Executor::run_library(const RunLibrary& request) {
  forget();
  const TemporaryFolder folder(setup_.scratch);
  write_file(folder / "library.so", request.library);
  const std::string weights_path = setup_.local ? request.weights_path : folder / "weights";
  if (!setup_.local) {
    FileWriter file(weights_path);
    read_pieces(setup_, request.weights, [&](int64_t /*offset*/, auto bytes) { file.write(bytes); });
    file.commit();
  }
  try {
    return {.outputs = exporting::run_library(folder / "library.so", request.name, weights_path, request.inputs,
                                              static_cast<int>(setup_.gpu))};
  } catch (const runtime::Error& error) {
    if (error.status() != runtime::Status::no_driver && error.status() != runtime::Status::wrong_device) throw;
    return {.absence = error.what()};
  }
}

}  // namespace weft::worker
