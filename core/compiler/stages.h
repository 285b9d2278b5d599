#pragma once

#include "compiler/compilation.h"
#include "compiler/memo.h"

namespace weft::compiler {

using KernelNames = std::map<std::string, std::string>;  ///< By `Workload::key`.

struct Optimised {
  graph::Graph graph;
  std::vector<graph::ChoicePoint> choice_points;
};

/// What the stages after an import gave, each by the rest of its inputs. Private to this layer.
struct Remembered::Stages {
  /// The same model at other points of its ranges.
  Memo<std::map<std::string, onnx::Extent>, ImportPtr> points{16};
  /// What the import was made with, but for the plugins. A copy lacks them, and so is never imported again.
  std::optional<onnx::ImportOptions> options;
  /// The same model with its recurrent layers as loops.
  Memo<bool, ImportPtr> loops{1};
  Memo<std::pair<passes::Options, graph::ChoiceMap>, std::shared_ptr<const Optimised>> optimised{4};
  /// By a digest of the workload, the target and the templates.
  Memo<std::string, std::vector<schedule::Candidate>> candidates{512};
  /// Of the kernels that there are without any decision; by the passes' options, the target and the templates.
  Memo<std::pair<passes::Options, std::string>, KernelNames> names{4};
};

}  // namespace weft::compiler
