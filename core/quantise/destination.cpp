#include "quantise/destination.h"

#include "support/error.h"
#include "support/file.h"

namespace weft::quantise {

void require_apart(const std::string& path, const compiler::ModelFile& model) {
  std::vector<std::string> sources = model.onnx.data_files;
  sources.push_back(model.path);
  for (const std::string& source : sources) {
    if (canonical_path(source) != canonical_path(path) && canonical_path(source) != canonical_path(path + ".data"))
      continue;
    fail(ErrorKind::invalid, "writing '{}' would replace '{}', which is the float model's", path, source);
  }
}

}  // namespace weft::quantise
