#pragma once

#include "compiler/compilation.h"

// Two models, compared as graphs.

namespace weft::compiler {

/// Whether it gives only weights or arithmetic on shapes, which are left to the nodes that read them.
bool is_folded(const Import& import, const onnx::Node& node);

/// A node that is in only one of the models, or differs between them. For an input or an output both ids are -1.
struct Difference {
  enum class Kind : uint8_t { added, removed, changed };

  Kind kind = Kind::changed;
  graph::NodeId before = -1;
  graph::NodeId after = -1;
  std::string name;
  std::string type;                  ///< The operator; or "input" or "output".
  std::vector<std::string> details;  ///< Of a change: "strides: [1, 1] → [2, 2]".
};

std::string_view name_of(Difference::Kind kind);

struct ModelDifferences {
  ImportPtr before;
  ImportPtr after;
  std::vector<graph::NodeId> twins;     ///< For each node of `before`, its match in `after`, or -1.
  std::vector<Difference> differences;  ///< Ports, then the nodes of `after`, then those that were removed.
  int64_t same = 0;                     ///< Nodes that match, and do not differ.
};

/// Exporters rename and reorder nodes, so they are matched by their weights and their neighbours before their names.
/// Folded nodes count as part of the nodes that read them. Either model may have faults or unsupported nodes.
ModelDifferences compare_models(ImportPtr before, ImportPtr after, const Progress& progress = {});

/// Opens a model to compare with `own`, at the same sizes where it takes them.
ImportPtr import_like(const Import& own, const Settings& settings, const std::string& path);

/// "2 added, 1 removed, 3 changed, and 118 the same."
std::string describe(const ModelDifferences& differences);

}  // namespace weft::compiler
