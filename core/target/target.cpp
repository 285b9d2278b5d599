#include "target/target.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <vector>

#include "runtime/processor.h"
#include "support/error.h"
#include "target/other_cpu.h"

namespace weft {
namespace {

constexpr int64_t kibibyte = 1024;
constexpr int64_t mebibyte = 1024 * kibibyte;

struct VectorUnit {
  std::string_view architecture;
  int64_t bytes;
  int64_t registers;
  bool vnni = false;
};

/// Of this processor's family, widest first. Without `all`, only those that it can run.
std::vector<VectorUnit> vector_units(bool all) {
  std::vector<VectorUnit> units = {
      {"avx512vnni", 64, 32, true}, {"avx512", 64, 32}, {"avx2", 32, 16}, {"sse2", 16, 16}, {"neon", 16, 32}};
  std::erase_if(units, [&](const VectorUnit& unit) {
    const std::string_view least_of_family = unit.architecture == "neon" ? "neon" : "sse2";
    return !runtime::processor_runs(all ? least_of_family : unit.architecture);
  });
  if (units.empty()) fail(ErrorKind::unsupported, "the cpu target needs an x86-64 or AArch64 processor");
  return units;
}

VectorUnit choose_unit(const std::string& architecture, bool among_all) {
  std::string known;
  for (const VectorUnit& unit : vector_units(among_all)) {
    if (architecture.empty() || architecture == unit.architecture) return unit;
    known += (known.empty() ? "" : ", ") + std::string(unit.architecture);
  }
  if (among_all)
    fail(ErrorKind::unsupported, "this machine cannot compile for '{}'; it can for {}", architecture, known);
  fail(ErrorKind::unsupported, "this processor cannot run '{}'; it runs {}", architecture, known);
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

/// Virtual machines and some C libraries report no size.
int64_t cache_bytes(int name, int64_t usual) {
  const int64_t reported = sysconf(name);
  return reported > 0 ? reported : usual;
}

struct Gpu {
  int64_t capability;
  int64_t multiprocessors;
  int64_t shared_kibibytes;
  int64_t l1_kibibytes;
  int64_t l2_mebibytes;
};

constexpr std::array<Gpu, 6> gpus = {{
    {80, 108, 163, 192, 40},    // A100
    {86, 82, 99, 128, 6},       // RTX 3090
    {89, 128, 99, 128, 72},     // RTX 4090
    {90, 132, 227, 256, 50},    // H100 SXM
    {100, 148, 227, 256, 126},  // B200
    {120, 170, 99, 128, 96},    // RTX 5090
}};

Target cpu_of(const VectorUnit& unit) {
  return {.backend = Backend::cpu,
          .name = processor_name(),
          // Kernels' keys hold the architecture, and are the same with and without VNNI.
          .architecture = unit.vnni ? "avx512" : std::string(unit.architecture),
          .processors = runtime::usable_processors(),
          .shared_bytes = 16 * mebibyte,
          .vector_bytes = unit.bytes,
          .vector_registers = unit.registers,
          .l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 * kibibyte),
          .l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 * kibibyte),
          .vnni = unit.vnni ? 1 : 0};
}

}  // namespace

Target host_cpu(const std::string& architecture) { return cpu_of(choose_unit(architecture, false)); }

Target cpu_with(const std::string& architecture) { return cpu_of(choose_unit(architecture, !architecture.empty())); }

Target typical_gpu(const std::string& architecture, Backend backend) {
  std::string known;
  for (const Gpu& gpu : gpus) {
    const std::string name = fmt::format("sm_{}", gpu.capability);
    if (name == architecture) {
      return {.backend = backend,
              .name = fmt::format("typical {} GPU", name),
              .architecture = name,
              .processors = gpu.multiprocessors,
              .capability = gpu.capability,
              .max_threads = 1024,
              .shared_bytes = gpu.shared_kibibytes * kibibyte,
              .l1_bytes = gpu.l1_kibibytes * kibibyte,
              .l2_bytes = gpu.l2_mebibytes * mebibyte};
    }
    known += (known.empty() ? "" : ", ") + name;
  }
  fail(ErrorKind::unsupported, "'{}' is not a GPU architecture that Weft knows; it knows {}", architecture, known);
}

}  // namespace weft
