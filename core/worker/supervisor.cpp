#include "worker/supervisor.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>

#include "runtime/processor.h"
#include "support/hash.h"
#include "support/parallel.h"
#include "target/other_cpu.h"
#include "worker/executor.h"

namespace weft::worker {
namespace {

std::string host_name() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Setup with_role(Setup setup, Role role) {
  setup.role = role;
  return setup;
}

/// Keeps other workers that share the cache from timing on the same device meanwhile.
Descriptor lock_device(const Setup& setup, const Target& target, const Progress& progress) {
  // Under Slurm, each job may see its own GPU as number 0.
  const std::string gpu = fmt::format("{} of {} of {}", setup.gpu, environment_variable("CUDA_VISIBLE_DEVICES"),
                                      environment_variable("SLURM_STEP_GPUS"));
  const std::string folder = join_path(setup.cache, "locks");
  const std::string path = join_path(folder, Hasher().add(host_name()).add(target.is_gpu() ? gpu : "cpu").digest());
  make_folders(folder);
  Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    progress.checkpoint();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return lock;
}

bool is_timed(const Job& job) {
  const auto* run = std::get_if<Run>(&job.request);
  const auto* measure = std::get_if<Measure>(&job.request);
  return (run != nullptr && run->benchmark) || (measure != nullptr && measure->effort.samples > 0) ||
         std::holds_alternative<TimeBaseline>(job.request) || std::holds_alternative<TimeHeld>(job.request);
}

/// The resources of the kernel that is the most likely to be a candidate's main one.
Resources most_demanding(const std::vector<Resources>& kernels) {
  Resources most;
  for (const Resources& kernel : kernels) {
    if (std::tie(kernel.shared_bytes, kernel.registers) >= std::tie(most.shared_bytes, most.registers)) most = kernel;
  }
  return most;
}

}  // namespace

/// The right to use the executor. To time on the CPU, it takes every processor from the compilers.
class Supervisor::Turn {
 public:
  Turn(Supervisor& owner, const Job& job, const Progress& progress)
      : device_(owner.device_, 1, progress),
        quiet_(owner.processors_, is_timed(job) && !job.target.is_gpu() ? owner.processors_.places() : 0, progress),
        lock_(is_timed(job) ? lock_device(owner.setup_, job.target, progress) : Descriptor()) {}

 private:
  Gate::Pass device_;
  Gate::Pass quiet_;
  Descriptor lock_;
};

Supervisor::Supervisor(const Setup& setup)
    : setup_(setup),
      processors_(available_threads()),
      compilers_(setup, processors_),
      weights_(weights_folder(setup)),
      device_(1),
      executor_(with_role(setup, Role::executor)) {}

Reply Supervisor::serve(Job job, const Progress& progress) {
  if (const auto* request = std::get_if<Describe>(&job.request)) {
    return describe(*request, progress);
  }
  if (const auto* request = std::get_if<Compile>(&job.request)) {
    if (request->listing != Listing::none) return {.binaries = compilers_.list(*request, job.target, progress)};
    Compiled compiled = compilers_.compile(request->module, job.target, progress);
    if (!request->want_binaries) compiled.binaries.clear();
    return {.resources = std::move(compiled.resources), .binaries = std::move(compiled.binaries)};
  }
  if (auto* request = std::get_if<Measure>(&job.request)) return measure(job.target, std::move(*request), progress);
  if (auto* request = std::get_if<FindPieces>(&job.request)) {
    std::erase_if(request->digests, [&](const std::string& name) { return weights_.has(name); });
    return {.missing = std::move(request->digests)};
  }
  if (const auto* request = std::get_if<StorePiece>(&job.request)) {
    store_piece(request->bytes);
    return {};
  }
  if (const auto* request = std::get_if<Link>(&job.request))
    return {.binaries = {compilers_.link(*request, job.target, progress)}};
  if (auto* request = std::get_if<Run>(&job.request)) {
    Module& module = request->module;
    module = compilers_.loadable(module, compilers_.compile(module, job.target, progress), job.target, progress);
    return execute(job, "the model", progress);
  }
  if (std::holds_alternative<TimeHeld>(job.request) || std::holds_alternative<Release>(job.request)) {
    return execute(job, "the model", progress);
  }
  return execute(job, std::holds_alternative<RunLibrary>(job.request) ? "the library" : "the vendor's library",
                 progress);
}

void Supervisor::store_piece(const std::string& bytes) {
  constexpr int64_t between_checks = int64_t{256} << 20;
  weights_.put(digest(bytes), bytes);
  if (setup_.local || (unchecked_bytes_ += static_cast<int64_t>(bytes.size())) < between_checks) return;
  unchecked_bytes_ = 0;
  enforce_limit(setup_.cache);
}

Device Supervisor::find_gpu(const Progress& progress) {
  const Reply reply = execute({.request = Describe{}}, "the GPU's driver", progress);
  if (reply.status != Status::done) return {.absence = reply.message};
  Device gpu = reply.device;
  if (gpu.absence.empty() && gpu.target.capability < 80) {
    gpu.absence = fmt::format("the {} is {}, and Weft needs sm_80 or later", gpu.target.name, gpu.target.architecture);
  }
  return gpu;
}

Reply Supervisor::describe(const Describe& request, const Progress& progress) {
  const size_t colon = request.target.find(':');
  const std::string kind = request.target.substr(0, colon);
  const std::string architecture = colon == std::string::npos ? "" : request.target.substr(colon + 1);
  if (kind != "cpu" && kind != "cuda" && kind != "sim" && !request.target.empty()) {
    fail(ErrorKind::invalid, "\"{}\" is not a target: choose cpu, cuda, cuda:sm_90 or sim", request.target);
  }

  Device device;
  std::string warning;
  if (kind == "sim") device.target = typical_gpu(architecture.empty() ? "sm_90" : architecture, Backend::sim);
  if (kind == "cuda" || kind.empty()) {
    device = find_gpu(progress);
    if (device.absence.empty() && !architecture.empty() && architecture != device.target.architecture) {
      device.absence = fmt::format("the {} is {}", device.target.name, device.target.architecture);
    }
    if (device.absence.empty()) device.absence = compilers_.describe(Backend::cuda, progress).absence;
    if (!device.absence.empty() && !architecture.empty()) device.target = typical_gpu(architecture);
    if (!device.absence.empty() && request.target == "cuda") {
      fail(ErrorKind::failed, "there is no usable GPU on {}: {}\nThe target cuda:sm_90 shows kernels without one",
           host_name(), device.absence);
    }
  }
  if (kind == "cpu" || (kind.empty() && !device.absence.empty())) {
    if (device.target.is_gpu())
      warning = fmt::format("using the CPU, and not the {}: {}", device.target.name, device.absence);
    device = {.target = cpu_with(architecture)};
    if (!architecture.empty() && !runtime::processor_runs(architecture)) {
      device.absence = fmt::format("the {} lacks {}", device.target.name, architecture);
    }
    if (request.threads > 0) device.target.processors = request.threads;
  }

  const Device compiler = compilers_.describe(device.target.backend, progress);
  if (device.absence.empty()) device.absence = compiler.absence;
  if (!compiler.toolchain.empty()) device.toolchain = fmt::format("Weft {}, {}", weft_version(), compiler.toolchain);
  device.host = host_name();
  device.compilers = processors_.places();
  return {.message = warning, .device = device};
}

Reply Supervisor::execute(const Job& job, const std::string& what, const Progress& progress) {
  const Turn turn(*this, job, progress);
  Reply reply = executor_.call(job, progress);
  if (reply.status == Status::lost)
    return failure(Status::failed, fmt::format("running {} failed: {}", what, reply.message));
  // After a fault, a GPU's context refuses all further work.
  if (reply.status == Status::failed && reply.error != ErrorKind::invalid) executor_.stop();
  return reply;
}

Reply Supervisor::execute_measure(const Job& job, const Progress& progress) {
  Reply reply = executor_.call(job, progress);
  // An earlier candidate may have damaged the process, or someone killed it: only a second death is this one's fault.
  if (reply.status == Status::lost && executor_.last_exit().signal != SIGALRM) reply = executor_.call(job, progress);
  if (reply.status == Status::lost) {
    const int signal = executor_.last_exit().signal;
    if (signal == SIGTERM || signal == SIGINT || signal == SIGHUP)
      return failure(Status::lost, "the executor was stopped: " + reply.message);
    const Outcome outcome = signal == SIGALRM   ? Outcome::timed_out
                            : signal == SIGKILL ? Outcome::out_of_memory
                                                : Outcome::crashed;
    return {.measurement = {outcome, reply.message}};
  }
  if (reply.status == Status::failed || reply.measurement.outcome == Outcome::crashed) executor_.stop();
  return reply;
}

Reply Supervisor::measure(const Target& target, Measure request, const Progress& progress) {
  std::future<Module> reference = std::async(std::launch::async, [&, module = request.problem.reference] {
    return compilers_.loadable(module, compilers_.compile(module, target, progress), target, progress);
  });
  Module candidate = std::exchange(request.candidate, {});
  Resources resources;
  try {
    Compiled compiled = compilers_.compile(candidate, target, progress);
    resources = most_demanding(compiled.resources);
    candidate = compilers_.loadable(candidate, std::move(compiled), target, progress);
  } catch (const CompileError& error) {
    return {.measurement = {Outcome::compile_error, error.what()}};
  }
  try {
    request.problem.reference = reference.get();
  } catch (const CompileError& error) {
    return failure(Status::bad_reference, error.what());
  }

  // The reference runs in a call of its own, so that a crash is laid at the right door.
  Job job = {target, std::move(request)};
  const Turn turn(*this, job, progress);
  Reply reply = execute_measure(job, progress);
  if (reply.status != Status::done) return reply;
  if (reply.measurement.outcome != Outcome::passed) {
    return failure(Status::bad_reference, fmt::format("the rule-based kernel failed ({}): {}",
                                                      to_string(reply.measurement.outcome), reply.measurement.reason));
  }
  std::get<Measure>(job.request).candidate = std::move(candidate);
  reply = execute_measure(job, progress);
  reply.measurement.resources = resources;
  return reply;
}

}  // namespace weft::worker
