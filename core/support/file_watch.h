#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

// A mapped file shows what another program writes to it, and reading past its new end raises SIGBUS. Weft reads zeros
// there instead, so whatever was computed from a mapping counts only if the file's watch then finds it unchanged.

namespace weft {

/// Remembers the state of a file. Make it before mapping the file.
class FileWatch {
 public:
  explicit FileWatch(std::string path);

  /// Throws `ErrorKind::invalid` if the file was written in place since. Removing it, or renaming another over it,
  /// leaves a mapping as it was and so is no change.
  void require_unchanged() const;

 private:
  friend std::shared_ptr<const std::byte> own_mapping(void* address, size_t size, int descriptor);

  /// One state of one file.
  struct Version {
    uint64_t device = 0;
    uint64_t inode = 0;
    int64_t size = 0;
    int64_t modified = 0;
    bool operator==(const Version&) const = default;
  };
  struct Mappings;

  std::string path_;
  Version version_;
};

/// For `map_file`: takes over a mapping of an open file, and guards it against SIGBUS.
std::shared_ptr<const std::byte> own_mapping(void* address, size_t size, int descriptor);

}  // namespace weft
