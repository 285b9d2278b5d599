#include "measure/found_sizes.h"

#include <algorithm>

#include "graph/builder.h"
#include "measure/parts.h"
#include "onnx/limits.h"

namespace weft::measure {

Settings with_found_sizes(Session& session, const Compilation& compilation, const Document& document,
                          const Tensors& inputs, const Progress& progress) {
  Settings settings = document.settings;
  ir::Shape symbols;
  for (const graph::Control& control : compilation.graph.controls) {
    if (const auto* loop = control.as<graph::Loop>()) symbols.push_back(loop->count);
    if (const auto* read = control.as<graph::Read>())
      symbols.insert(symbols.end(), read->symbols.begin(), read->symbols.end());
  }
  std::erase_if(symbols, [&](const ir::Expr& symbol) {
    const auto given = settings.dimensions.find(symbol->name);
    return symbol->bounds.max <= 1 || symbol->bounds.min == symbol->bounds.max ||
           (given != settings.dimensions.end() && given->second.typical);
  });
  if (symbols.empty()) return settings;

  // One more output holds the symbols' last values. Each kernel takes few enough of them as parameters.
  constexpr size_t at_once = 32;
  graph::Graph graph = compilation.graph;
  graph::Builder builder(graph);
  const size_t first_output = graph.outputs.size();
  for (size_t first = 0; first < symbols.size(); first += at_once) {
    const size_t count = std::min(at_once, symbols.size() - first);
    const graph::TensorId values =
        builder.compute("sizes", DType::i64, {count}, {}, [&](const auto&, const ir::Indices& at) {
          ir::Expr value = 0;
          for (size_t i = 0; i < count; ++i) value = select(ir::equal(at[0], i), symbols[first + i], value);
          return value;
        });
    builder.output(graph[values].name, values);
  }
  progress.report("Finding the sizes that come from data");
  const fusion::Partition partition =
      fusion::partition(graph, compilation.target, compilation.registry,
                        {.split = document.decisions.split, .fuse = document.decisions.fuse});
  const std::vector<graph::Array> outputs =
      run_partition(session, compilation, document, graph, partition, inputs, progress);

  for (size_t i = 0; i < symbols.size(); ++i) {
    // Nothing can be tuned at 0, which is also what a branch that did not run leaves.
    const int64_t value = outputs[first_output + i / at_once].at(static_cast<int64_t>(i % at_once)).integer;
    if (value <= 0) continue;
    // The symbol's own bounds follow from the inputs' ranges, which may yet be widened, so they are not kept.
    const onnx::Extent any = {0, onnx::max_found_value, value};
    settings.dimensions.try_emplace(symbols[i]->name, any).first->second.typical = value;
  }
  return settings;
}

}  // namespace weft::measure
