#pragma once

#include <cstdint>
#include <string>

namespace weft {

enum class Backend : uint8_t {
  cpu,
  cuda,
  sim,  ///< Runs the `cuda` candidates' IR on the CPU, and reports no time.
};

/// A device, as data. Weft Script reads each number as `device.NAME`.
struct Target {
  Backend backend = Backend::cpu;
  std::string name;          ///< "NVIDIA H100 80GB HBM3".
  std::string architecture;  ///< "sm_90", "sse2", "avx2", "avx512", "neon".
  int64_t processors = 1;    ///< Multiprocessors, or the threads to use.

  int64_t capability = 0;    ///< 90 for sm_90; 0 on a CPU.
  int64_t max_threads = 1;   ///< In a block.
  int64_t shared_bytes = 0;  ///< The most that one block may use.

  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;

  /// The most blocks in a cluster, as the driver gives it. With 0 it was not asked, and the architecture's 8 stands.
  int64_t max_cluster = 0;
  /// 1 if kernels may use AVX-512's dot products of bytes. A plan with such a kernel is for "avx512vnni".
  int64_t vnni = 0;

  bool is_gpu() const { return backend != Backend::cpu; }
  bool has_fp8() const { return capability >= 89; }
};

/// This machine's processor, with as many threads as its affinity and limits allow. `architecture` asks for narrower
/// vectors than its widest, such as "avx2" where it has "avx512"; one that it cannot run is unsupported.
Target host_cpu(const std::string& architecture = {});
/// A typical GPU of an architecture such as "sm_90", for work without the device.
Target typical_gpu(const std::string& architecture, Backend backend = Backend::cuda);

}  // namespace weft
