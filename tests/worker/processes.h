#pragma once

#include <thread>

#include "support/error.h"
#include "support/process.h"

namespace weft::worker::test {

inline std::string weft_program() { return canonical_path(join_path(parent_path(executable_path()), "../bin/weft")); }

/// A worker's command that marks it, and all that it starts, and keeps its files in `folder`.
inline std::string marked_worker(const std::string& folder) {
  return quote_command({"env", "XDG_CACHE_HOME=" + folder, weft_program(), "worker"});
}

/// The living processes whose cache is in `folder`. With a `name`, only those called so.
inline std::vector<int> processes_of(const std::string& folder, const std::string& name = "") {
  std::vector<int> found;
  for (const std::string& id : list_folder("/proc")) {
    try {
      if (id.find_first_not_of("0123456789") != std::string::npos) continue;
      if (read_file("/proc/" + id + "/environ").find("XDG_CACHE_HOME=" + folder + '\0') == std::string::npos) continue;
      if (name.empty() || read_file("/proc/" + id + "/comm") == name + "\n") found.push_back(std::stoi(id));
    } catch (const Error&) {
      continue;  // It has ended, or is another user's.
    }
  }
  return found;
}

/// Waits for a condition. The limit only ends a test that hangs: compilers run at a low priority, so on a busy machine
/// they can take minutes.
inline bool eventually(const std::function<bool()>& condition) {
  for (const Stopwatch watch; watch.seconds() < 1200; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (condition()) return true;
  }
  return false;
}

}  // namespace weft::worker::test
