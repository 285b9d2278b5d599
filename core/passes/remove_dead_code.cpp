#include "passes/passes.h"
#include "passes/rewriter.h"

namespace weft::passes {

// Every sweep ends by removing what is dead.
void remove_dead_code(Graph& graph) {
  Rewriter::sweep(graph, "remove_dead_code", [](Rewriter&, const Operator&) {});
}

}  // namespace weft::passes
