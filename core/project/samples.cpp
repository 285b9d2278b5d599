#include "project/samples.h"

#include "support/embedded.h"
#include "support/error.h"
#include "support/file.h"

namespace weft {
std::span<const EmbeddedFile> sample_files();
}  // namespace weft

namespace weft::project {

const std::vector<Sample>& samples() {
  static const std::vector<Sample> all = {
      {"convnet", "A small residual network for images"},
      {"transformer", "A small encoder with masked attention, for any batch and sequence"},
  };
  return all;
}

std::string sample_path(const std::string& name) {
  std::string known;
  for (const EmbeddedFile& file : sample_files()) {
    known += (known.empty() ? "" : ", ") + file_stem(file.name);
    if (file_stem(file.name) != name) continue;
    std::string path = join_path(join_path(default_cache_folder(), "samples"), file.name);
    if (!exists(path) || read_file(path) != file.content) write_file(path, file.content);
    return path;
  }
  fail(ErrorKind::invalid, "there is no sample '{}'; there are {}", name, known);
}

}  // namespace weft::project
