#include "runtime/weights_file.h"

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
};

}  // namespace

void read_weights(Model& model, const std::string& path, uint64_t expected) {
  WeightsReader reader(path);
  const WeightsHeader known;
  WeightsHeader header;
  reader.read(&header, sizeof header);
  if (header.magic != known.magic) reader.refuse("does not hold Weft's weights");
  if (header.version > known.version) {
    reader.refuse("has version " + std::to_string(header.version) + ", and this library reads up to " +
                  std::to_string(known.version));
  }
  if (header.bytes != model.plan().weight_bytes) reader.refuse("belongs to another export");

  // Read, not mapped: a mapping would fault if the file were replaced in place under a running service.
  std::vector<std::byte> piece(std::min<int64_t>(header.bytes, 4 << 20));
  Checksum checksum;
  for (int64_t done = 0; done < header.bytes; done += std::ssize(piece)) {
    piece.resize(std::min(std::ssize(piece), header.bytes - done));
    reader.read(piece.data(), piece.size());
    checksum.add(piece);
    model.write_weights(done, piece);
  }
  uint64_t stored = 0;
  reader.read(&stored, sizeof stored);
  if (stored != checksum.value() || !reader.at_end()) reader.refuse("is damaged: its checksum does not match");
  if (stored != expected) reader.refuse("belongs to another export");
}

}  // namespace weft::runtime
