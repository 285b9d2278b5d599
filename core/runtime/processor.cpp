#include "runtime/processor.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>

namespace weft::runtime {
namespace {

std::optional<int64_t> limit_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  // No limit is spelled "max" in version 2, which fails to parse, and -1 in version 1.
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return (quota + period - 1) / period;
}

}  // namespace

std::optional<int64_t> cgroup_processor_limit(const std::string& root) {
  std::optional<int64_t> tightest;
  std::ifstream memberships(root + "/proc/self/cgroup");
  // A line is "id:controllers:path", with no controllers in version 2.
  for (std::string line; std::getline(memberships, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;

    // Every ancestor limits too. Inside a container, only the topmost of these folders may exist.
    const std::string mount = root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      if (const auto limit = limit_in(mount + path)) tightest = std::min(*limit, tightest.value_or(*limit));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return tightest;
}

int usable_processors() {
  cpu_set_t allowed;
  const int64_t count =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int>(std::max<int64_t>(1, std::min(count, cgroup_processor_limit().value_or(count))));
}

bool processor_runs(std::string_view architecture) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (architecture == "avx512vnni") return avx512 && __builtin_cpu_supports("avx512vnni");
  return architecture == "sse2" || (architecture == "avx2" && avx2) || (architecture == "avx512" && avx512);
#elif defined(__aarch64__)
  return architecture == "neon";
#else
  return false;
#endif
}

bool gpu_runs(int capability, std::string_view architecture) {
  int wanted = 0;
  if (architecture.starts_with("sm_")) std::from_chars(&architecture[2] + 1, &architecture.back() + 1, wanted);
  // A cubin runs on later GPUs of its own major version.
  return wanted / 10 == capability / 10 && wanted <= capability;
}

}  // namespace weft::runtime
