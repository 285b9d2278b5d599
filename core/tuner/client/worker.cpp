#include "tuner/client/worker.h"

#include <algorithm>
#include <future>
#include <numeric>

#include "codegen/stamps.h"
#include "runtime/weights_file.h"
#include "support/countdown.h"
#include "support/hash.h"
#include "tuner/client/connection.h"
#include "tuner/client/trial.h"
#include "worker/baseline.h"

namespace weft::client {
namespace {

constexpr size_t smallest_stored_piece = size_t{16} << 10;
constexpr size_t largest_piece = size_t{16} << 20;
constexpr size_t batch_bytes = size_t{32} << 20;

std::future<Reply> send(Worker& worker, Job job, const Progress& progress) {
  const auto promise = std::make_shared<std::promise<Reply>>();
  worker.submit(
      std::move(job), [promise](Reply reply) { promise->set_value(std::move(reply)); }, progress);
  return promise->get_future();
}

/// Has the worker compile a model's kernels into its cache. They go in several jobs, whose ends show the progress.
std::vector<std::future<Reply>> start_compiling(Worker& worker, const Target& target, const plan::Build& build,
                                                const Progress& progress) {
  constexpr int64_t most_jobs = 64;
  const int64_t count = std::ssize(build.sources);
  const int64_t size = (count + most_jobs - 1) / most_jobs;
  // The longest go first, so that no processor is left alone with one of them at the end.
  std::vector<size_t> order(build.sources.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t kernel) { return build.sources[kernel].text.size(); });
  std::vector<std::future<Reply>> jobs;
  for (int64_t begin = 0; begin < count; begin += size) {
    runtime::Plan part;
    Module module;
    for (const size_t kernel : std::span(order).subspan(begin, std::min(size, count - begin))) {
      part.kernels.push_back(build.plan.kernels[kernel]);
      module.sources.push_back(build.sources[kernel]);
    }
    module.plan = runtime::serialize(part);
    jobs.push_back(send(worker, {target, Compile{module}}, progress));
  }
  return jobs;
}

/// A failure is left to the job that needs the kernels.
void await_compiling(std::vector<std::future<Reply>> jobs, const Progress& progress) {
  const auto is_done = [](const std::future<Reply>& job) {
    return job.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  std::erase_if(jobs, is_done);
  Countdown countdown(progress, "Compiling kernels", std::ssize(jobs));
  for (const std::future<Reply>& job : jobs) {
    countdown.step();
    job.wait();
  }
}

/// Cuts weights into pieces, and sends those that the worker lacks. It asks about many at once, to save round trips.
class Uploader {
 public:
  Uploader(Worker& worker, int64_t total_bytes, Progress progress)
      : worker_(worker), total_bytes_(total_bytes), progress_(std::move(progress)) {}

  void add(int64_t offset, std::span<const std::byte> bytes) {
    for (size_t begin = 0; begin < bytes.size(); begin += largest_piece) {
      progress_.checkpoint();
      const auto place = offset + static_cast<int64_t>(begin);
      const double share = static_cast<double>(place) / static_cast<double>(total_bytes_);
      const double elapsed = watch_.seconds();
      progress_.report("Preparing weights", share, share > 0.05 && elapsed > 1 ? elapsed / share - elapsed : -1);
      std::string part(reinterpret_cast<const char*>(bytes.data()) + begin,
                       std::min(largest_piece, bytes.size() - begin));
      if (part.size() < smallest_stored_piece) {
        pieces_.push_back({.offset = place, .bytes = std::move(part)});
        continue;
      }
      pieces_.push_back({.offset = place, .digest = digest(part)});
      held_bytes_ += part.size();
      held_.emplace(pieces_.back().digest, std::move(part));
      if (held_bytes_ >= batch_bytes) send_held();
    }
  }

  std::vector<Piece> finish() {
    send_held();
    await_stores();
    return std::move(pieces_);
  }

 private:
  void await_stores() {
    for (std::future<Reply>& store : std::exchange(stores_, {})) expect_done(store.get());
  }

  void send_held() {
    if (held_.empty()) return;
    await_stores();
    FindPieces question;
    for (const auto& [name, bytes] : held_) question.digests.push_back(name);
    const Reply answer = send(worker_, {.request = std::move(question)}, progress_).get();
    expect_done(answer);
    for (const std::string& name : answer.missing)
      stores_.push_back(send(worker_, {.request = StorePiece{std::move(held_.at(name))}}, progress_));
    held_.clear();
    held_bytes_ = 0;
  }

  Worker& worker_;
  int64_t total_bytes_;
  Progress progress_;
  Stopwatch watch_;
  std::vector<Piece> pieces_;
  std::map<std::string, std::string> held_;
  size_t held_bytes_ = 0;
  std::vector<std::future<Reply>> stores_;
};

/// Cuts a weights file where its weights begin and end, so that those that a run has sent are not sent again.
std::vector<Piece> upload_weights_file(Worker& worker, const plan::Build& build, const std::string& path,
                                       const Progress& progress) {
  const MappedFile file = map_file(path);
  const auto size = static_cast<int64_t>(file.size);
  Uploader uploader(worker, size, progress);
  int64_t done = 0;
  const auto cut_at = [&](int64_t place) {
    place = std::clamp(place, done, size);
    uploader.add(done, file.bytes().subspan(done, place - done));
    done = place;
  };
  const int64_t start = weights_start(*reinterpret_cast<const runtime::WeightsHeader*>(file.data.get()));
  for (const plan::Weight& weight : build.weights) {
    cut_at(start + weight.offset);
    cut_at(start + weight.offset + plan::bytes_of(*weight.constant));
  }
  cut_at(size);
  return uploader.finish();
}

/// The caches of a decoder's layers are timed on one array, and together they may pass the limit of a message.
void send_equal_inputs_once(Run& run) {
  std::vector<graph::Array> distinct;
  for (const graph::Array& input : run.inputs) {
    const auto is_same = [&](const graph::Array& other) {
      return other.bytes().data() == input.bytes().data() && other.type() == input.type() &&
             other.shape() == input.shape();
    };
    run.places.push_back(std::ranges::find_if(distinct, is_same) - distinct.begin());
    if (run.places.back() == std::ssize(distinct)) distinct.push_back(input);
  }
  run.inputs = std::move(distinct);
}

}  // namespace

struct Worker::State {
  void warn(std::string warning) {
    const std::lock_guard lock(warnings_mutex);
    warnings.push_back(std::move(warning));
  }

  Address address;
  std::mutex warnings_mutex;
  std::vector<std::string> warnings;
  std::mutex mutex;
  std::map<std::pair<std::string, int>, Device>
      devices;  ///< That this connection has described, by target and threads.
  std::shared_ptr<Connection> connection;
};

Worker::Worker(Options options) : options_(std::move(options)), state_(std::make_shared<State>()) {
  state_->address = parse_address(options_.command);
  name_ = state_->address.name;
  if (!options_.cache.empty()) options_.cache = canonical_path(options_.cache);
}

Worker::~Worker() = default;

std::unique_ptr<Worker> Worker::for_target(const std::string& target, int threads) const {
  auto other = std::make_unique<Worker>(Options{options_.command, options_.cache, target, threads});
  if (!state_->address.local) other->state_ = state_;
  return other;
}

std::shared_ptr<Connection> Worker::connection(bool restart) {
  const auto warn = [state = state_.get()](std::string warning) { state->warn(std::move(warning)); };
  const std::lock_guard lock(state_->mutex);
  if (!state_->connection || (restart && state_->connection->lost())) {
    state_->devices.clear();  // A scheduler may give the next one another device.
    state_->connection = std::make_shared<Connection>(state_->address, options_.cache, warn);
  }
  return state_->connection;
}

std::vector<std::string> Worker::take_warnings() {
  const std::lock_guard lock(state_->warnings_mutex);
  return std::exchange(state_->warnings, {});
}

void Worker::submit(Job job, std::function<void(Reply)> done, const Progress& cancellation) {
  const std::shared_ptr<Connection> line = connection(std::holds_alternative<Describe>(job.request));
  line->submit(std::move(job), std::move(done), cancellation);
}

Job Worker::description_job() const { return {.request = Describe{options_.target, options_.threads}}; }

Reply Worker::call(const Job& job, const std::string& stage, const Progress& progress) {
  for (bool may_retry = true;; may_retry = false) {
    progress.checkpoint();
    const std::shared_ptr<Connection> line = connection(true);
    const auto promise = std::make_shared<std::promise<Reply>>();
    std::future<Reply> future = promise->get_future();
    line->submit(
        job, [promise](Reply reply) { promise->set_value(std::move(reply)); }, progress);
    do {
      const std::string reason = line->started() ? "" : line->waiting_reason();
      const std::string text = reason.empty() ? stage : fmt::format("Waiting for {} ({})", name_, reason);
      if (!text.empty()) progress.report(text);
    } while (future.wait_for(std::chrono::milliseconds(500)) != std::future_status::ready);
    Reply reply = future.get();
    if (reply.status == Status::lost && line->started() && may_retry) continue;
    if (reply.status != Status::missing_weights) expect_done(reply);
    return reply;
  }
}

Device Worker::device(const Progress& progress) {
  const std::pair key(options_.target, options_.threads);
  connection(true);
  {
    const std::lock_guard lock(state_->mutex);
    if (state_->devices.contains(key)) return state_->devices[key];
  }
  const Reply reply = call(description_job(), "Starting the worker", progress);
  if (!reply.message.empty()) state_->warn(reply.message);
  const std::lock_guard lock(state_->mutex);
  return state_->devices[key] = reply.device;
}

Target Worker::usable_target(const Progress& progress) {
  const Device found = device(progress);
  if (!found.absence.empty())
    fail(ErrorKind::failed, "cannot run {} kernels on {}: {}", found.target.architecture, name_, found.absence);
  return found.target;
}

std::vector<Resources> Worker::compile(const plan::Build& build, const Progress& progress) {
  return call({device(progress).target, Compile{module_of(build)}}, "Compiling kernels", progress).resources;
}

std::vector<std::string> Worker::binaries(const plan::Build& build, const Progress& progress, Listing listing) {
  return call({device(progress).target, Compile{module_of(build), true, listing}}, "Compiling kernels", progress)
      .binaries;
}

Reply Worker::call_with_weights(Job job, RemoteBuild& model, const Progress& progress) {
  Run& run = std::get<Run>(job.request);
  send_equal_inputs_once(run);
  // Whoever runs a model again and again reports how far that has come.
  const std::string stage = run.benchmark ? "Timing the model" : model.sent ? "" : "Running the model";
  for (bool fresh = false;; model.sent = nullptr) {
    if (!model.sent) {
      // The worker compiles while this side computes the weights.
      std::vector<std::future<Reply>> compiling = start_compiling(*this, job.target, model.build, progress);
      Uploader uploader(*this, model.build.plan.weight_bytes, progress);
      plan::compute_weights(model.build,
                            [&](int64_t offset, std::span<const std::byte> bytes) { uploader.add(offset, bytes); });
      model.sent = std::make_shared<const std::vector<Piece>>(uploader.finish());
      await_compiling(std::move(compiling), progress);
    }
    run.weights = *model.sent;
    Reply reply = call(job, stage, progress);
    if (reply.status == Status::missing_weights && !std::exchange(fresh, true)) continue;
    expect_done(reply);
    return reply;
  }
}

std::vector<graph::Array> Worker::run(RemoteBuild& model, const std::vector<graph::Array>& inputs,
                                      const Progress& progress) {
  const Run request = {.module = module_of(model.build), .inputs = inputs};
  return call_with_weights({usable_target(progress), request}, model, progress).outputs;
}

Benchmark Worker::benchmark(RemoteBuild& model, const std::vector<graph::Array>& inputs, const Progress& progress) {
  const Target target = usable_target(progress);
  if (target.backend == Backend::sim) fail(ErrorKind::invalid, "the simulator reports no times");
  Run request = {.module = module_of(model.build), .inputs = inputs, .benchmark = true};
  Benchmark result = call_with_weights({target, request}, model, progress).benchmark;
  if (target.backend != Backend::cuda) return result;
  // The latency is that of the kernels that ship, and the timeline that of a copy which reads the GPU's timer.
  request.stamped = true;
  for (codegen::Source& source : request.module.sources) source = codegen::with_stamps(std::move(source));
  result.timeline = call_with_weights({target, request}, model, progress).benchmark.timeline;
  return result;
}

graph::Array Worker::time_steps(RemoteBuild& model, const std::vector<graph::Array>& inputs, const Progress& progress) {
  const Run request = {.module = module_of(model.build), .inputs = inputs, .benchmark = true};
  return call_with_weights({usable_target(progress), request}, model, progress).outputs.at(0);
}

std::string Worker::link(const plan::Build& build, const exporting::LibrarySource& source, const Progress& progress) {
  return call({device(progress).target, Link{module_of(build), source}}, "Compiling and linking", progress)
      .binaries.at(0);
}

LibraryRun Worker::run_library(const plan::Build& build, const std::string& name, const std::string& library,
                               const std::string& weights_path, const std::vector<graph::Array>& inputs,
                               const Progress& progress) {
  const Device found = device(progress);
  if (!found.absence.empty()) return {.absence = found.absence};
  RunLibrary request = {.name = name, .library = library, .inputs = inputs};
  if (state_->address.local) request.weights_path = canonical_path(weights_path);
  Reply reply;
  for (int attempt = 0; attempt == 0 || (attempt == 1 && reply.status == Status::missing_weights); ++attempt) {
    if (!state_->address.local) request.weights = upload_weights_file(*this, build, weights_path, progress);
    reply = call({found.target, request}, "Checking the library", progress);
  }
  expect_done(reply);
  return {std::move(reply.outputs), std::move(reply.absence)};
}

Baseline Worker::baseline(const schedule::Workload& workload, int64_t model_weight_bytes, const Progress& progress) {
  const Device found = device(progress);
  if (!found.absence.empty()) return {.absence = found.absence};
  if (found.target.backend == Backend::sim) return {.absence = "the simulator reports no times"};
  const std::optional<VendorProblem> problem = worker::vendor_problem(workload);
  if (!problem) return {.absence = "only floating-point matmuls and convolutions have a vendor baseline"};
  const plan::Chain chain = chain_for(workload, found.target, model_weight_bytes);
  const TimeBaseline request = {*problem, chain.length, chain.weight_copies, final_effort(found.target)};
  return call({found.target, request}, "Timing the vendor's library", progress).baseline;
}

}  // namespace weft::client
