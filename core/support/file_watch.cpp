#include "support/file_watch.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <mutex>
#include <vector>

#include "support/error.h"

namespace weft {

/// All live mappings. The signal comes from a read of one, which no thread does while it holds this lock or the
/// allocator's, so its handler may use both.
struct FileWatch::Mappings {
  struct Mapping {
    size_t size = 0;
    Version version;
  };

  static Mappings& all() {
    static auto* const instance = new Mappings();  // Threads may still read at exit.
    return *instance;
  }

  static Version version_of(const struct stat& status) {
    return {status.st_dev, status.st_ino, status.st_size,
            status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
  }

  static Version version_of(const std::string& path) {
    struct stat status = {};
    return stat(path.c_str(), &status) == 0 ? version_of(status) : Version();
  }

  Mappings() {
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int signal, siginfo_t* fault, void* /*context*/) {
      if (fault->si_code > 0 && all().replace_with_zeros(static_cast<std::byte*>(fault->si_addr))) return;
      sigaction(signal, &all().former, nullptr);
      raise(signal);
    };
    sigaction(SIGBUS, &action, &former);
  }

  /// False if the address is in no mapped file.
  bool replace_with_zeros(std::byte* address) {
    const std::lock_guard lock(mutex);
    auto found = by_address.upper_bound(address);
    if (found == by_address.begin()) return false;
    const auto& [start, mapping] = *--found;
    if (address >= start + mapping.size) return false;
    lost.push_back(mapping.version);
    return mmap(start, mapping.size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  }

  std::mutex mutex;
  std::map<std::byte*, Mapping> by_address;
  std::vector<Version> lost;  ///< Those of which zeros were read.
  struct sigaction former = {};
};

FileWatch::FileWatch(std::string path) : path_(std::move(path)), version_(Mappings::version_of(path_)) {}

void FileWatch::require_unchanged() const {
  const Version now = Mappings::version_of(path_);
  const bool same_file = now.device == version_.device && now.inode == version_.inode;
  Mappings& mappings = Mappings::all();
  const std::lock_guard lock(mappings.mutex);
  if ((same_file && now != version_) || std::ranges::count(mappings.lost, version_) > 0) {
    fail(ErrorKind::invalid, "{} changed while Weft was reading it. Open it again once it is completely written",
         path_);
  }
}

std::shared_ptr<const std::byte> own_mapping(void* address, size_t size, int descriptor) {
  using Mappings = FileWatch::Mappings;
  struct stat status = {};
  fstat(descriptor, &status);
  auto* start = static_cast<std::byte*>(address);
  const std::lock_guard lock(Mappings::all().mutex);
  Mappings::all().by_address[start] = {size, Mappings::version_of(status)};
  return {start, [size](std::byte* mapped) {
            const std::lock_guard unmapping(Mappings::all().mutex);
            Mappings::all().by_address.erase(mapped);
            munmap(mapped, size);
          }};
}

}  // namespace weft
