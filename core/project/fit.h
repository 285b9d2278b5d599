#pragma once

#include "measure/measure.h"

// Settings for a host that learns a model's shapes only from the inputs that it is given.

namespace weft::project {

/// For a model that is a part of the one which the settings were made for: removes those that name what it lacks, and
/// returns the names.
std::vector<std::string> drop_foreign_settings(const onnx::Model& model, compiler::Settings& settings);

/// The sizes that each of a model's dimensions has had, which the cache keeps between processes.
class SeenShapes {
 public:
  SeenShapes(const measure::Session& session, compiler::ModelPtr model, const measure::Document& document);

  /// Imports the model for these inputs' shapes and those seen before, and changes `settings` to match. A dimension is
  /// fixed until it has had two sizes, and then becomes a range with room to grow. No value of the inputs is compiled
  /// in.
  compiler::ImportPtr fit(const compiler::Tensors& inputs, compiler::Settings& settings);
  /// Keeps the sizes of the last `fit`. Call it once they are known to be good.
  void remember() const;

 private:
  compiler::ModelPtr model_;
  std::string path_;
  std::map<std::string, std::pair<int64_t, int64_t>> sizes_;  ///< The smallest and the largest.
};

}  // namespace weft::project
