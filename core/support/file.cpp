#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <filesystem>

#include "support/error.h"
#include "support/file_watch.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_read(const std::string& path) {
  fail(ErrorKind::invalid, "cannot read {}: {}", path, system_error_text());
}

[[noreturn]] void cannot_write(const std::string& path) {
  fail(ErrorKind::failed, "cannot write {}: {}", path, system_error_text());
}

Descriptor open_to_read(const std::string& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) cannot_read(path);
  return file;
}

/// The file that a symbolic link leads to, whether or not it exists yet.
std::string follow_links(const std::string& path) {
  constexpr int most_links = 40;
  fs::path place = path;
  std::error_code error;
  for (int links = 0; fs::is_symlink(place, error); ++links) {
    if (links == most_links) fail(ErrorKind::failed, "cannot write {}: its symbolic links form a loop", path);
    place = place.parent_path() / fs::read_symlink(place, error);
  }
  return place;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::string system_error_text() { return std::generic_category().message(errno); }

std::string read_file(const std::string& path) {
  const Descriptor file = open_to_read(path);
  std::string content;
  std::array<char, 1 << 16> piece;
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), piece.data(), piece.size()))) {
    if (count < 0) cannot_read(path);
    content.append(piece.data(), count);
  }
  return content;
}

MappedFile map_file(const std::string& path) {
  const Descriptor file = open_to_read(path);
  struct stat status = {};
  if (fstat(file.get(), &status) != 0) cannot_read(path);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorKind::invalid, "cannot read {}: it is {}", path, S_ISDIR(status.st_mode) ? "a folder" : "not a file");
  }
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) cannot_read(path);
  return {own_mapping(address, size, file.get()), size};
}

FileWriter::FileWriter(std::string path, bool executable) : path_(std::move(path)) {
  static std::atomic<int> counter = 0;
  struct stat old = {};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    // A device or a pipe, such as /dev/stdout, is written to and never replaced.
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (file_.get() < 0) cannot_write(path_);
    return;
  }
  path_ = follow_links(path_);
  make_folders(parent_path(path_));
  // A name can be taken: by a killed process, or by another machine that shares the folder.
  do {
    partial_ = join_path(parent_path(path_), fmt::format(".partial-{}-{}", getpid(), counter++));
    file_ = Descriptor(open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, executable ? 0777 : 0666));
  } while (file_.get() < 0 && errno == EEXIST);
  if (file_.get() < 0) cannot_write(path_);
  if (replaces && !executable) fchmod(file_.get(), old.st_mode & 0777U);
}

FileWriter::~FileWriter() {
  if (!partial_.empty()) unlink(partial_.c_str());
}

void FileWriter::write(std::string_view text) { write(std::as_bytes(std::span(text))); }

void FileWriter::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(file_.get(), bytes.data(), bytes.size()));
    if (count < 0) cannot_write(path_);
    bytes = bytes.subspan(count);
  }
}

void FileWriter::synchronize() {
  if (!partial_.empty() && fdatasync(file_.get()) != 0) cannot_write(path_);
}

void FileWriter::commit() {
  // A network file system reports a full disk only on closing.
  if (close(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)) != 0) cannot_write(path_);
  file_ = Descriptor();
  if (!partial_.empty() && rename(partial_.c_str(), path_.c_str()) != 0) cannot_write(path_);
  partial_.clear();
}

void write_file(const std::string& path, std::string_view content) {
  FileWriter writer(path);
  writer.write(content);
  writer.commit();
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_writable(const std::string& path) {
  std::string place = canonical_path(path);
  while (!exists(place) && place != "/") place = parent_path(place);
  return faccessat(AT_FDCWD, place.c_str(), W_OK, AT_EACCESS) == 0;
}

void make_folders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail(ErrorKind::failed, "cannot make the folder {}: {}", path, error.message());
}

void remove_path(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error && exists(path)) fail(ErrorKind::failed, "cannot remove {}: {}", path, error.message());
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && exists(path)) fail(ErrorKind::invalid, "cannot list {}: {}", path, error.message());
  std::sort(names.begin(), names.end());
  return names;
}

FileStatus file_status(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return {};
  return {status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

void touch(const std::string& path) { utimensat(AT_FDCWD, path.c_str(), nullptr, 0); }

std::string join_path(std::string_view folder, std::string_view name) { return fs::path(folder) / name; }

std::string parent_path(std::string_view path) {
  const std::string parent = fs::path(path).parent_path();
  return parent.empty() ? "." : parent;
}

std::string file_name(std::string_view path) { return fs::path(path).filename(); }
std::string file_stem(std::string_view path) { return fs::path(path).stem(); }

std::string file_extension(std::string_view path) {
  std::string extension = fs::path(path).extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return extension;
}

std::string canonical_path(const std::string& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  const fs::path canonical = fs::weakly_canonical(absolute, error);
  return error ? absolute.lexically_normal() : canonical;
}

std::string relative_path(const std::string& path, const std::string& folder) {
  return fs::path(canonical_path(path)).lexically_relative(canonical_path(folder));
}

TemporaryFolder::TemporaryFolder(const std::string& parent, std::string_view prefix) {
  std::string place = parent.empty() ? environment_variable("TMPDIR") : parent;
  if (place.empty()) place = "/tmp";
  make_folders(place);
  path_ = join_path(canonical_path(place), std::string(prefix) + "XXXXXX");
  if (mkdtemp(path_.data()) == nullptr) cannot_write(place);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string default_cache_folder() {
  if (const std::string base = environment_variable("XDG_CACHE_HOME"); !base.empty()) return join_path(base, "weft");
  if (const std::string home = environment_variable("HOME"); !home.empty()) return join_path(home, ".cache/weft");
  fail(ErrorKind::invalid, "there is no cache folder, since neither HOME nor XDG_CACHE_HOME is set");
}

std::string executable_path() { return canonical_path("/proc/self/exe"); }

}  // namespace weft
