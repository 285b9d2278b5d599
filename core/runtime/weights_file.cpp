#include "runtime/weights_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "runtime/checksum.h"

namespace weft::runtime {
namespace {

class WeightsReader {
 public:
  explicit WeightsReader(const std::string& path) : path_(path), file_(std::fopen(path.c_str(), "rbe"), std::fclose) {
    if (!file_) refuse_unreadable();
  }

  void read(void* to, size_t bytes) {
    if (std::fread(to, 1, bytes, file_.get()) == bytes) return;
    if (std::ferror(file_.get()) != 0) refuse_unreadable();
    refuse("is cut short");
  }

  /// Adds the bytes to the checksum too.
  void read_checked(void* to, size_t bytes) {
    read(to, bytes);
    checksum_.add({static_cast<const std::byte*>(to), bytes});
  }

  /// Checks so many bytes, and hands them to `receive` in pieces, each with its offset among them.
  void stream(int64_t bytes, const auto& receive) {
    std::vector<std::byte> piece(std::min<int64_t>(bytes, 1 << 20));
    for (int64_t done = 0; done < bytes; done += std::ssize(piece)) {
      piece.resize(std::min(std::ssize(piece), bytes - done));
      read_checked(piece.data(), piece.size());
      receive(done, piece);
    }
  }

  void pass_over(int64_t bytes) {
    stream(bytes, [](int64_t /*offset*/, const auto& /*piece*/) {});
  }

  /// Null where the file cannot be mapped.
  Allocation map(int64_t position, int64_t bytes) const {
    const int64_t before = position % sysconf(_SC_PAGESIZE);
    const size_t length = before + bytes;
    void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, fileno(file_.get()), position - before);
    if (start == MAP_FAILED) return nullptr;
    return {static_cast<std::byte*>(start) + before, [start, length](std::byte*) { munmap(start, length); }};
  }

  uint64_t checksum() const { return checksum_.value(); }
  bool at_end() { return std::fgetc(file_.get()) == EOF; }

  [[noreturn]] void refuse(const std::string& fault) const {
    throw Error(Status::damaged_weights, "the weights file " + path_ + " " + fault);
  }

 private:
  [[noreturn]] void refuse_unreadable() const {
    const std::string cause = std::generic_category().message(errno);
    throw Error(Status::missing_weights, "cannot read the weights file " + path_ + ": " + cause);
  }

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  Checksum checksum_;
};

WeightsHeader read_header(WeightsReader& reader, const Plan& plan) {
  const WeightsHeader known;
  WeightsHeader header;
  reader.read(&header, sizeof header);
  if (header.magic != known.magic) reader.refuse("does not hold Weft's weights");
  if (header.version > replacing_weights_version) {
    reader.refuse("has version " + std::to_string(header.version) + ", and this library reads up to " +
                  std::to_string(replacing_weights_version));
  }
  if (header.version < known.version || header.bytes != plan.weight_bytes) reader.refuse("belongs to another export");
  return header;
}

/// Leaves the reader at the first weight.
std::vector<LookupTable> read_tables(WeightsReader& reader, const WeightsHeader& header) {
  const char* fault = "is damaged: its lookup tables do not lie among its weights";
  if (header.tables < 0) reader.refuse(fault);
  std::vector<LookupTable> tables;
  for (int64_t end = 0; std::ssize(tables) < header.tables;) {
    LookupTable& table = tables.emplace_back();
    reader.read_checked(&table, sizeof table);
    if (table.offset < end || table.bytes < 1 || table.bytes > header.bytes - table.offset) reader.refuse(fault);
    end = table.offset + table.bytes;
  }
  reader.pass_over(weights_start(header) - static_cast<int64_t>(sizeof header + std::span(tables).size_bytes()));
  return tables;
}

}  // namespace

void read_weights(Executable& model, const std::string& path, uint64_t expected) {
  WeightsReader reader(path);
  const WeightsHeader header = read_header(reader, model.plan());
  // All else is copied: every run reads it whole, which is faster from huge pages than from a file's.
  int64_t done = 0;
  const auto copy_until = [&](int64_t end) {
    reader.stream(end - done, [&](int64_t offset, const auto& piece) { model.write_weights(done + offset, piece); });
    done = end;
  };
  for (const auto& [offset, bytes] : read_tables(reader, header)) {
    Allocation mapped = model.device().uses_host_memory() ? reader.map(weights_start(header) + offset, bytes) : nullptr;
    if (!mapped) continue;
    copy_until(offset);
    reader.pass_over(bytes);
    done += bytes;
    model.place_weight(offset, std::move(mapped));
  }
  copy_until(header.bytes);

  uint64_t stored = 0;
  reader.read(&stored, sizeof stored);
  uint64_t linked = stored;
  if (header.version == replacing_weights_version) reader.read(&linked, sizeof linked);
  if (stored != reader.checksum() || !reader.at_end()) reader.refuse("is damaged: its checksum does not match");
  if (linked != expected) reader.refuse("belongs to another export");
}

}  // namespace weft::runtime
