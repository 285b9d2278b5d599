#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace weft {

/// The processors' worth of time that this process's control groups (version 1 or 2) allow it, rounded up; nothing if
/// they set no limit. `root` stands before the paths `/proc` and `/sys`.
std::optional<int64_t> cgroup_processor_limit(const std::string& root = {});

}  // namespace weft
