#include "target/cgroup.h"

#include <algorithm>
#include <fstream>

namespace weft {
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

}  // namespace weft
