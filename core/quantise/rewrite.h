#pragma once

#include "compiler/compilation.h"
#include "compiler/quantisation.h"

// From a float model and the decisions to a standard Q/DQ model. No kernel runs, and no data is needed.

namespace weft::quantise {

using compiler::ModelPtr;
using compiler::Quantisation;

struct RewriteOptions {
  /// Keeps each layer in floats too, with a boolean input that says which of the two a run takes. So one build of the
  /// model can measure the error of any mix.
  bool switches = false;
  int64_t most_inline_bytes = 1'800'000'000;  ///< Beyond this, the weights go to a file of their own.
};

/// What a quantised model has beside its source's nodes.
struct Rewritten {
  std::vector<std::string> files;
  std::map<std::string, std::string> layer_of_node;  ///< For each node that was added.
  std::map<std::string, std::string> switch_of_layer;
};

/// Applies `settings.quantisation`. Decisions that do not fit the model throw `ErrorKind::invalid`.
Rewritten write_quantised(const ModelPtr& model, const compiler::Settings& settings, const std::string& path,
                          const Progress& progress = {}, const RewriteOptions& options = {});

/// The same in a temporary file, which lasts as long as the result. Without a quantisation, it is `model` itself.
ModelPtr quantised(const ModelPtr& model, const compiler::Settings& settings, const Progress& progress = {},
                   const RewriteOptions& options = {}, Rewritten* rewritten = nullptr);

}  // namespace weft::quantise
