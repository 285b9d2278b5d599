#include "worker/nvrtc.h"

#include <algorithm>

#include "worker/child.h"
#include "worker/cuda_library.h"

namespace weft::worker {
namespace {

constexpr int compilation_error = 6;  // NVRTC_ERROR_COMPILATION.

/// The few calls that Weft makes, declared here so that it builds without the toolkit.
struct Nvrtc {
  using Program = struct Opaque*;

  runtime::SharedLibrary library;
  Import<int(int*, int*)> version{library, "nvrtcVersion"};
  Import<const char*(int)> error_text{library, "nvrtcGetErrorString"};
  Import<int(Program*, const char*, const char*, int, const char* const*, const char* const*)> create{
      library, "nvrtcCreateProgram"};
  Import<int(Program*)> destroy{library, "nvrtcDestroyProgram"};
  Import<int(Program, int, const char* const*)> compile{library, "nvrtcCompileProgram"};
  Import<int(Program, size_t*)> log_size{library, "nvrtcGetProgramLogSize"};
  Import<int(Program, char*)> log{library, "nvrtcGetProgramLog"};
  Import<int(Program, size_t*)> cubin_size{library, "nvrtcGetCUBINSize"};
  Import<int(Program, char*)> cubin{library, "nvrtcGetCUBIN"};
  Import<int(Program, size_t*)> ptx_size{library, "nvrtcGetPTXSize"};
  Import<int(Program, char*)> ptx{library, "nvrtcGetPTX"};

  std::pair<int, int> release() const {
    std::pair<int, int> numbers;
    version.checked(&numbers.first, &numbers.second);
    return numbers;
  }
};

constexpr const char* missing_nvrtc =
    "NVRTC was not found. Install a CUDA Toolkit (12 or 13, no newer than the driver), or `pip install "
    "nvidia-cuda-nvrtc-cu12`, or set CUDA_HOME";

const std::optional<Nvrtc>& find_nvrtc() {
  static const std::optional<Nvrtc> nvrtc = []() -> std::optional<Nvrtc> {
    std::vector<std::string> names;
    for (const int version : cuda_versions()) names.push_back(fmt::format("libnvrtc.so.{}", version));
    const auto library = load_cuda_library(names, "libnvrtc-builtins.so.*");
    return library ? std::optional(Nvrtc{*library}) : std::nullopt;
  }();
  return nvrtc;
}

/// The number before `unit` in the assembler's report, or 0.
int64_t number_before(const std::string& log, std::string_view unit) {
  const size_t end = log.find(unit);
  if (end == std::string::npos || end == 0) return 0;
  return std::strtoll(log.c_str() + log.find_last_not_of("0123456789", end - 1) + 1, nullptr, 10);
}

std::vector<std::string> options_for(const Nvrtc& nvrtc, const Target& target) {
  std::vector<std::string> options = codegen::compiler_flags(target);
  if (nvrtc.release() < std::pair(12, 4)) std::erase(options, "-minimal");
  // Its own cache would start the driver in every compiler, and has no report of registers.
  if (nvrtc.release() >= std::pair(12, 9)) options.emplace_back("--no-cache");
  options.emplace_back("--ptxas-options=-v");
  return options;
}

Reply compile(const Nvrtc& nvrtc, const codegen::Source& source, Listing listing, const Target& target) {
  const Deadline deadline(120);
  Nvrtc::Program program = nullptr;
  nvrtc.create.checked(&program, source.text.c_str(), "kernel.cu", 0, nullptr, nullptr);
  Cleanup cleanup;
  cleanup.add(nvrtc.destroy, &program);

  const std::vector<std::string> options = options_for(nvrtc, target);
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());
  const int status = nvrtc.compile(program, static_cast<int>(pointers.size()), pointers.data());

  size_t size = 0;
  nvrtc.log_size.checked(program, &size);
  std::string log(size + 1, '\0');
  nvrtc.log.checked(program, log.data());
  log.resize(log.find('\0'));
  if (status == compilation_error)
    return {.measurement = {.outcome = Outcome::compile_error, .reason = excerpt(log, 2000)}};
  if (status != 0) fail(ErrorKind::failed, "nvrtcCompileProgram: {}: {}", nvrtc.error_text(status), excerpt(log));

  if (listing == Listing::ptx) {
    nvrtc.ptx_size.checked(program, &size);
    std::string ptx(size + 1, '\0');
    nvrtc.ptx.checked(program, ptx.data());
    ptx.resize(ptx.find('\0'));
    return {.binaries = {std::move(ptx)}};
  }
  nvrtc.cubin_size.checked(program, &size);
  std::string cubin(size, '\0');
  nvrtc.cubin.checked(program, cubin.data());
  const Resources resources = {.registers = number_before(log, " registers,") + number_before(log, " registers\n"),
                               .shared_bytes = number_before(log, " bytes smem"),
                               .spill_bytes = number_before(log, " bytes stack frame")};
  return {.resources = {resources}, .binaries = {std::move(cubin)}};
}

int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace

Reply serve_compiler(const Job& job) {
  const std::optional<Nvrtc>& nvrtc = find_nvrtc();
  if (std::holds_alternative<Describe>(job.request)) {
    if (!nvrtc) return {.device = {.absence = missing_nvrtc}};
    return {.device = {.toolchain = fmt::format("NVRTC {}.{}", nvrtc->release().first, nvrtc->release().second)}};
  }
  if (!nvrtc) throw Error(ErrorKind::failed, missing_nvrtc);
  const auto& request = std::get<Compile>(job.request);
  return compile(*nvrtc, request.module.sources.at(0), request.listing, job.target);
}

Resources with_occupancy(Resources resources, int64_t threads, const Target& target) {
  constexpr int64_t warp = 32;
  constexpr int64_t schedulers = 4;
  constexpr int64_t scheduler_registers = 16384;
  constexpr int64_t reserved_shared = 1024;  // For each block.
  const bool data_centre = target.capability % 10 == 0 && target.capability < 110;
  const int64_t most_warps = data_centre ? 64 : 48;
  const int64_t most_blocks = data_centre ? 32 : target.capability >= 89 ? 24 : 16;

  const int64_t warps = round_up(threads, warp) / warp;
  const int64_t warp_registers = round_up(std::max<int64_t>(resources.registers, 1) * warp, 256);
  resources.blocks =
      std::min({most_blocks, most_warps / warps, scheduler_registers / warp_registers * schedulers / warps,
                (target.shared_bytes + reserved_shared) / round_up(resources.shared_bytes + reserved_shared, 128)});
  resources.occupancy = static_cast<double>(resources.blocks * warps) / static_cast<double>(most_warps);
  return resources;
}

}  // namespace weft::worker
