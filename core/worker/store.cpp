#include "worker/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <ctime>

#include "support/error.h"
#include "support/hash.h"

namespace weft::worker {
namespace {

constexpr int64_t nanoseconds = 1'000'000'000;
constexpr int64_t default_limit = 10'000'000'000;

struct Entry {
  std::string path;
  FileStatus status;
};

std::vector<Entry> entries_of(const std::string& cache, const std::string& kind) {
  std::vector<Entry> entries;
  const std::string folder = join_path(cache, kind);
  for (const std::string& name : list_folder(folder)) {
    Entry entry = {.path = join_path(folder, name)};
    entry.status = file_status(entry.path);
    if (entry.status.size >= 0) entries.push_back(std::move(entry));
  }
  return entries;
}

/// With the key in it, a file under another's name counts as damaged.
uint64_t checksum_of(const std::string& key, std::string_view bytes) { return hash64(key) ^ hash64(bytes); }

std::string_view text_of(const MappedFile& file) { return {reinterpret_cast<const char*>(file.data.get()), file.size}; }

Descriptor open_folder(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

}  // namespace

std::string Store::path_of(const std::string& key) const {
  if (key.empty() || key.find_first_not_of("0123456789abcdef") != std::string::npos) {
    fail(ErrorKind::failed, "\"{}\" is no digest", key);
  }
  return join_path(folder_, key);
}

bool Store::has(const std::string& key) const {
  touch(path_of(key));
  return exists(path_of(key));
}

std::optional<std::string> Store::find(const std::string& key) const {
  const std::optional<MappedFile> file = map(key);
  return file ? std::optional<std::string>(text_of(*file)) : std::nullopt;
}

std::optional<MappedFile> Store::map(const std::string& key) const {
  if (!has(key)) return std::nullopt;
  try {
    const MappedFile file = map_file(path_of(key));
    uint64_t checksum = 0;
    if (file.size >= sizeof checksum) {
      MappedFile content = {{file.data, file.data.get() + sizeof checksum}, file.size - sizeof checksum};
      std::memcpy(&checksum, file.data.get(), sizeof checksum);
      if (checksum == checksum_of(key, text_of(content))) return content;
    }
  } catch (const Error&) {
    return std::nullopt;  // Another process has pruned it.
  }
  unlink(path_of(key).c_str());
  return std::nullopt;
}

void Store::put(const std::string& key, std::string_view bytes) const {
  const uint64_t checksum = checksum_of(key, bytes);
  FileWriter file(path_of(key));
  file.write(std::as_bytes(std::span(&checksum, 1)));
  file.write(bytes);
  file.commit();
}

Scratch::Scratch(const std::string& cache) : folder_(join_path(cache, "scratch")), lock_(open_folder(folder_.path())) {
  flock(lock_.get(), LOCK_EX);
  for (const Entry& entry : entries_of(cache, "scratch")) {
    // A folder that was made this moment may not be locked yet.
    if (entry.status.modified / nanoseconds > std::time(nullptr) - 60) continue;
    const Descriptor other = open_folder(entry.path);
    if (flock(other.get(), LOCK_EX | LOCK_NB) == 0) remove_path(entry.path);
  }
}

Usage usage_of(const std::string& cache, const std::string& kind) {
  Usage usage;
  for (const Entry& entry : entries_of(cache, kind)) usage = {usage.files + 1, usage.bytes + entry.status.size};
  return usage;
}

int64_t size_limit(const std::string& cache) {
  const std::string path = join_path(cache, "limit");
  const std::string text = exists(path) ? read_file(path) : "";
  int64_t limit = 0;
  std::from_chars(text.data(), text.data() + text.size(), limit);
  return limit > 0 ? limit : default_limit;
}

void set_size_limit(const std::string& cache, int64_t bytes) {
  write_file(join_path(cache, "limit"), fmt::format("{}\n", bytes));
}

Usage prune_files(const std::string& cache, int64_t bytes, int64_t stale, int64_t fresh) {
  std::vector<Entry> entries = entries_of(cache, "binaries");
  for (const char* kind : {"weights", "libraries"}) {
    for (Entry& entry : entries_of(cache, kind)) entries.push_back(std::move(entry));
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.status.modified < b.status.modified; });
  int64_t total = 0;
  for (const Entry& entry : entries) total += entry.status.size;
  Usage removed;
  for (const Entry& entry : entries) {
    const int64_t used = entry.status.modified / nanoseconds;
    if (used > fresh || (used >= stale && total - removed.bytes <= bytes)) break;
    remove_path(entry.path);
    removed = {removed.files + 1, removed.bytes + entry.status.size};
  }
  return removed;
}

void enforce_limit(const std::string& cache) {
  constexpr int64_t longest_job_seconds = 3600;
  prune_files(cache, size_limit(cache) - results_limit(cache), 0, std::time(nullptr) - longest_job_seconds);
}

}  // namespace weft::worker
