#pragma once

#include <optional>

#include "support/file.h"

// The files of a cache folder: compiled kernels under binaries/, and a remote worker's weights under weights/.

namespace weft::worker {

/// Files by key, each with a checksum. Any number of processes may share them.
class Store {
 public:
  explicit Store(std::string folder) : folder_(std::move(folder)) {}

  /// These three count as a use, which keeps a file from being pruned. A damaged file is removed, and is not found.
  bool has(const std::string& key) const;
  std::optional<std::string> find(const std::string& key) const;
  /// What `find` gives, without a copy.
  std::optional<MappedFile> map(const std::string& key) const;
  void put(const std::string& key, std::string_view bytes) const;

 private:
  std::string path_of(const std::string& key) const;
  std::string folder_;
};

/// A worker's own folder in a cache. Those that killed workers left behind go when the next is made.
class Scratch {
 public:
  explicit Scratch(const std::string& cache);
  const std::string& path() const { return folder_.path(); }

 private:
  TemporaryFolder folder_;
  Descriptor lock_;
};

struct Usage {
  int64_t files = 0;
  int64_t bytes = 0;
};

/// `kind` is "binaries" or "weights".
Usage usage_of(const std::string& cache, const std::string& kind);

/// The bytes that a cache may take: 10 GB until it is set.
int64_t size_limit(const std::string& cache);
void set_size_limit(const std::string& cache, int64_t bytes);

/// The part of that which tuning results may take.
inline int64_t results_limit(const std::string& cache) { return size_limit(cache) / 10; }

/// Removes the files that were last used before `stale`, and then the oldest until the rest fit in `bytes`, but none
/// that was used after `fresh`. Times are seconds since 1970. Returns what went.
Usage prune_files(const std::string& cache, int64_t bytes, int64_t stale, int64_t fresh);

/// Holds the cache to its limit, sparing the files that running jobs may need.
void enforce_limit(const std::string& cache);

}  // namespace weft::worker
