#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft::runtime {

/// The processors' worth of time that this process's control groups (version 1 or 2) allow it, rounded up; nothing if
/// they set no limit. `root` stands before the paths `/proc` and `/sys`.
std::optional<int64_t> cgroup_processor_limit(const std::string& root = {});

/// How many threads this process's affinity and its control groups let run at once.
int usable_processors();

/// Whether this processor has the instructions of "sse2", "avx2", "avx512", "avx512vnni" or "neon".
bool processor_runs(std::string_view architecture);
/// Whether a GPU of that capability, such as 86, runs cubins for an architecture such as "sm_80".
bool gpu_runs(int capability, std::string_view architecture);

}  // namespace weft::runtime
