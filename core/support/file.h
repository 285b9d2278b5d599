#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Files and folders. Errors name the path and the cause: `invalid` for reading, `failed` for writing.

namespace weft {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();
  int get() const { return number_; }

 private:
  int number_;
};

/// What `errno` means.
std::string system_error_text();

std::string read_file(const std::string& path);

/// A whole file, read-only. It stays mapped while a copy of `data`, or a pointer that aliases it, lives.
/// If another program may write to it meanwhile, see file_watch.h.
struct MappedFile {
  std::shared_ptr<const std::byte> data;
  size_t size = 0;

  std::span<const std::byte> bytes() const { return {data.get(), size}; }
};
MappedFile map_file(const std::string& path);

/// Writes a file in pieces. Until `commit`, whatever was at the path stays as it was. Missing folders are made.
/// A symbolic link is followed, and a file that is replaced keeps its permissions.
class FileWriter {
 public:
  explicit FileWriter(std::string path, bool executable = false);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  /// Where any links led.
  const std::string& path() const { return path_; }
  void write(std::string_view text);
  void write(std::span<const std::byte> bytes);
  /// Waits until the disk has what was written, for a file that could not be made again.
  void synchronize();
  void commit();

 private:
  std::string path_;
  std::string partial_;
  Descriptor file_;
};

/// Replaces the file all at once, or not at all.
void write_file(const std::string& path, std::string_view content);

bool exists(const std::string& path);
bool is_folder(const std::string& path);
/// Whether this process may write to the file or in the folder, or if there is none, may make it.
bool is_writable(const std::string& path);
void make_folders(const std::string& path);
/// Removes a file, or a folder with all in it, if there is one.
void remove_path(const std::string& path);
/// The names in a folder, sorted. A missing folder has none.
std::vector<std::string> list_folder(const std::string& path);

struct FileStatus {
  int64_t size = -1;     ///< -1 if there is no such file.
  int64_t modified = 0;  ///< Nanoseconds since 1970.
};
FileStatus file_status(const std::string& path);
/// Marks a file as modified now, if it can.
void touch(const std::string& path);

/// `name` under `folder`, or `name` alone if that is absolute.
std::string join_path(std::string_view folder, std::string_view name);
/// Of "a/b.onnx": "a" ("." for a bare name), "b.onnx", "b" and ".onnx". The extension comes in lower case.
std::string parent_path(std::string_view path);
std::string file_name(std::string_view path);
std::string file_stem(std::string_view path);
std::string file_extension(std::string_view path);
/// Absolute, with links and ".." resolved as far as the path exists.
std::string canonical_path(const std::string& path);
/// The way from `folder` to `path`.
std::string relative_path(const std::string& path, const std::string& folder);

/// A new, private folder that is removed with all in it.
class TemporaryFolder {
 public:
  /// Under `parent`, else in the system's place for them.
  explicit TemporaryFolder(const std::string& parent = "", std::string_view prefix = "weft-");
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return join_path(path_, name); }

 private:
  std::string path_;
};

/// The variable's value, or "".
std::string environment_variable(const char* name);
/// `$XDG_CACHE_HOME/weft`, else `~/.cache/weft`. It may not exist yet.
std::string default_cache_folder();
/// The running program.
std::string executable_path();

}  // namespace weft
