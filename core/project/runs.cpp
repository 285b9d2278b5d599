#include "project/runs.h"

namespace weft::project {

Run& add_run(Session& session, const Compilation& compilation, Document& document, const Tensors& inputs,
             const Progress& progress) {
  document.results.runs.push_back(bench(session, compilation, document, progress, inputs));
  raise_ceilings(compilation, document.results);
  return document.results.runs.back();
}

}  // namespace weft::project
