#include "worker/compilers.h"

#include <csignal>
#include <future>

#include "runtime/plan.h"
#include "support/hash.h"
#include "support/parallel.h"
#include "worker/cuda_library.h"
#include "worker/nvrtc.h"

namespace weft::worker {
namespace {

constexpr double compile_seconds = 600;

std::string system_compiler() {
  if (std::string chosen = environment_variable("CXX"); !find_program(chosen).empty()) return chosen;
  for (const char* name : {"c++", "g++", "clang++"}) {
    if (!find_program(name).empty()) return name;
  }
  return "";
}

/// Whether the machine is to blame for these errors, and not the source.
bool blames_machine(const ProcessResult& result) {
  for (const char* sign : {"No space left", "quota exceeded", "File too large", "Killed", "Terminated", "Interrupt",
                           "out of memory", "cannot execute", "cannot allocate"}) {
    if (result.errors.find(sign) != std::string::npos) return true;
  }
  return result.status.signal != 0 && !result.timed_out;
}

std::string disassemble(const std::string& cubin, const std::string& scratch, const Progress& progress) {
  const std::string program = find_cuda_program("nvdisasm");
  if (program.empty()) {
    fail(ErrorKind::failed, "nvdisasm was not found. Install a CUDA Toolkit, or `pip install nvidia-cuda-nvdisasm`");
  }
  const TemporaryFolder folder(scratch);
  write_file(folder / "kernel.cubin", cubin);
  const ProcessResult result =
      run_process({program, "--print-code", folder / "kernel.cubin"}, {}, compile_seconds, {}, progress);
  if (!result.status.ok())
    fail(ErrorKind::failed, "{} ended with {}: {}", program, to_string(result.status), excerpt(result.errors));
  return result.output;
}

}  // namespace

Compilers::Compilers(Setup setup, Gate& processors)
    : setup_(std::move(setup)),
      processors_(processors),
      store_(join_path(setup_.cache, "binaries")),
      system_compiler_(system_compiler()) {
  setup_.role = Role::compiler;
}

Device Compilers::describe(Backend backend, const Progress& progress) {
  if (backend == Backend::sim) return {.toolchain = "simulator"};
  const bool gpu = backend == Backend::cuda;
  const std::lock_guard lock(description_mutex_);
  if (descriptions_.contains(gpu)) return descriptions_[gpu];
  if (gpu) {
    const Reply reply = call_nvrtc({.request = Describe{}}, progress);
    expect_done(reply);
    return descriptions_[gpu] = reply.device;
  }
  if (system_compiler_.empty()) return {.absence = "there is no C++ compiler. Install g++, or set CXX"};
  const std::string banner = run_process({system_compiler_, "--version"}, {}, 60, {}, progress).output;
  return descriptions_[gpu] = {.toolchain = excerpt(banner.substr(0, banner.find('\n')))};
}

Reply Compilers::call_nvrtc(const Job& job, const Progress& progress) {
  // NVRTC's threads wait on each other, and a crash of it would take the worker along, so each has a process.
  std::unique_ptr<Child> child;
  {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) idle_.push_back(std::make_unique<Child>(setup_));
    child = std::move(idle_.back());
    idle_.pop_back();
  }
  Reply reply = child->call(job, progress);
  if (reply.status == Status::lost && child->last_exit().signal == SIGKILL) reply = child->call(job, progress);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(child));
  return reply;
}

Reply Compilers::call_system_compiler(const Command& arguments, const std::vector<std::string>& inputs,
                                      const char* extension, const Progress& progress) const {
  const TemporaryFolder folder(setup_.scratch);
  Command command = {system_compiler_, "-o", "result"};
  for (const std::string& input : inputs) {
    command.push_back(fmt::format("kernel{}{}", &input - inputs.data(), extension));
    write_file(folder / command.back(), input);
  }
  command.insert(command.end(), arguments.begin(), arguments.end());
  const ProcessOptions options = {.folder = folder.path(), .environment = {"LC_ALL=C", "TMPDIR=" + folder.path()}};
  const auto run = [&] { return run_process(command, {}, compile_seconds, options, progress); };
  ProcessResult result = run();
  if (!result.status.ok() && blames_machine(result)) result = run();
  if (result.status.ok()) return {.resources = {{}}, .binaries = {read_file(folder / "result")}};
  const std::string errors = result.timed_out ? "it did not finish in time" : excerpt(result.errors, 2000);
  if (blames_machine(result))
    fail(ErrorKind::failed, "{} ended with {}: {}", system_compiler_, to_string(result.status), errors);
  return {.measurement = {.outcome = Outcome::compile_error, .reason = errors}};
}

Reply Compilers::cached(const std::string& key, const Progress& progress, const std::function<Reply()>& make) {
  // Jobs that need the same binary wait for the first, and then find it stored.
  std::shared_ptr<Gate> gate;
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(in_progress_, [](const auto& entry) { return entry.second.expired(); });
    gate = in_progress_[key].lock();
    if (!gate) in_progress_[key] = gate = std::make_shared<Gate>(1);
  }
  const Gate::Pass first(*gate, 1, progress);
  if (const std::optional<std::string> stored = store_.find(key)) return decode_reply(*stored);
  const Gate::Pass processor(processors_, 1, progress);
  Reply reply = make();
  if (reply.status == Status::lost) throw CompileError("the compiler failed: " + reply.message);
  expect_done(reply);
  if (reply.binaries.empty()) throw CompileError(reply.measurement.reason);
  store_.put(key, encode(reply));
  return reply;
}

Reply Compilers::compile_source(const codegen::Source& source, const Target& target, const Progress& progress) {
  if (target.backend == Backend::sim) return {.resources = {{}}, .binaries = {source.text}};
  const Device compiler = describe(target.backend, progress);
  if (!compiler.absence.empty()) throw Error(ErrorKind::failed, compiler.absence);
  Command flags = codegen::compiler_flags(target);
  const std::string key =
      Hasher().add(greeting()).add(compiler.toolchain).add(quote_command(flags)).add(source.text).digest();
  return cached(key, progress, [&] {
    if (target.is_gpu()) return call_nvrtc({target, Compile{{.sources = {source}}}}, progress);
    flags.insert(flags.end(), {"-c", "-pipe"});
    return call_system_compiler(flags, {source.text}, ".cpp", progress);
  });
}

Compiled Compilers::compile(const Module& module, const Target& target, const Progress& progress) {
  const runtime::Plan plan = runtime::parse_plan(module.plan);
  const size_t count = module.sources.size();
  Compiled compiled = {std::vector<std::string>(count), std::vector<Resources>(count)};
  parallel_for(static_cast<int64_t>(count), [&](int64_t number) {
    const runtime::EntryPoint& kernel = plan.kernels.at(number);
    try {
      Reply reply = compile_source(module.sources[number], target, progress);
      Resources resources = reply.resources.at(0);
      resources.shared_bytes += kernel.shared_bytes;
      if (target.backend == Backend::cuda) resources = with_occupancy(resources, kernel.threads, target);
      compiled.binaries[number] = std::move(reply.binaries[0]);
      compiled.resources[number] = resources;
    } catch (const CompileError& error) {
      throw CompileError(fmt::format("{} does not compile: {}", kernel.entry, error.what()));
    }
  });
  return compiled;
}

std::vector<std::string> Compilers::list(const Compile& request, const Target& target, const Progress& progress) {
  const Device compiler = describe(target.backend, progress);
  if (!compiler.absence.empty()) throw Error(ErrorKind::failed, compiler.absence);
  std::vector<std::string> texts;
  for (const codegen::Source& source : request.module.sources) {
    if (target.is_gpu() && request.listing == Listing::assembly) {
      texts.push_back(disassemble(compile_source(source, target, progress).binaries.at(0), setup_.scratch, progress));
      continue;
    }
    Command flags = codegen::compiler_flags(target);
    flags.insert(flags.end(), {"-S", "-fno-asynchronous-unwind-tables"});
    const std::string key = Hasher().add(compiler.toolchain).add(quote_command(flags)).add(source.text).digest();
    const Reply reply = cached(key, progress, [&] {
      return target.is_gpu() ? call_nvrtc({target, Compile{{.sources = {source}}, true, Listing::ptx}}, progress)
                             : call_system_compiler(flags, {source.text}, ".cpp", progress);
    });
    texts.push_back(reply.binaries.at(0));
  }
  return texts;
}

Module Compilers::loadable(const Module& module, Compiled compiled, const Target& target, const Progress& progress) {
  if (target.is_gpu() || compiled.binaries.empty())
    return {.plan = module.plan, .binaries = std::move(compiled.binaries)};
  Hasher key;
  key.add(greeting());
  for (const std::string& object : compiled.binaries) key.add(object);
  const auto link = [&] {
    // Reading the C++ library would take most of the linker's time, and kernels need none of it.
    return call_system_compiler({"-shared", "-nostdlib", "-lm", "-lc", "-lgcc"}, compiled.binaries, ".o", progress);
  };
  return {.plan = module.plan, .binaries = cached(key.digest(), progress, link).binaries};
}

std::string Compilers::link(const Link& request, const Target& target, const Progress& progress) {
  const Device compiler = describe(Backend::cpu, progress);
  if (!compiler.absence.empty()) fail(ErrorKind::failed, "cannot link the library: {}", compiler.absence);
  const exporting::Toolchain toolchain = {.compiler = system_compiler_, .cache = join_path(setup_.cache, "runtime")};
  std::future<void> runtime = std::async(std::launch::async, [&] { exporting::prepare_runtime(toolchain); });
  const Compiled compiled = compile(request.module, target, progress);
  runtime.get();
  const Gate::Pass processor(processors_, 1, progress);
  return exporting::link_library(request.source, compiled.binaries, toolchain);
}

}  // namespace weft::worker
