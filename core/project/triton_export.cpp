#include "project/triton_export.h"

#include <algorithm>

#include "export/triton.h"
#include "ir/shape.h"
#include "measure/parts.h"
#include "project/project.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::project {
namespace {

bool has_batch_dimension(const graph::Graph& graph) {
  if (graph.inputs.empty() || graph[graph.inputs[0].tensor].shape.empty()) return false;
  const ir::Expr batch = graph[graph.inputs[0].tensor].shape[0];
  const auto starts_with_it = [&](const graph::Port& port) {
    const ir::Shape& shape = graph[port.tensor].shape;
    const auto is_batch = [&](const ir::Expr& extent) { return ir::is_symbol(extent) && extent->name == batch->name; };
    return !shape.empty() && is_batch(shape[0]) && std::ranges::count_if(shape, is_batch) == 1 && !port.required;
  };
  return ir::is_symbol(batch) && batch->bounds.min <= 1 && batch->bounds.max > 1 &&
         std::ranges::all_of(graph.inputs, starts_with_it) && std::ranges::all_of(graph.outputs, starts_with_it);
}

graph::Array row_of(const graph::Array& array, int64_t row) {
  std::vector<int64_t> shape = array.shape();
  const int64_t rows = std::exchange(shape[0], 1);
  graph::Array result(array.type(), shape);
  const size_t bytes = array.bytes().size() / rows;
  std::ranges::copy(array.bytes().subspan(row * bytes, bytes), result.mutable_bytes().begin());
  return result;
}

/// Two rows: the first of `array`, and a valid one that differs from it. That is the same reversed, and floats doubled.
graph::Array with_another_row(const graph::Array& array) {
  std::vector<int64_t> shape = array.shape();
  shape[0] = 2;
  graph::Array result(array.type(), shape);
  const int64_t count = result.size() / 2;
  for (int64_t i = 0; i < count; ++i) {
    ir::Scalar value = array.at(i);
    result.set(i, value);
    if (is_float(array.type())) value.real *= 2;
    result.set(2 * count - 1 - i, value);
  }
  return result;
}

/// Why two requests cannot share a run, or "".
std::string obstacle_to_batching(Session& session, const Compilation& compilation, const Tensors& inputs,
                                 const Progress& progress) {
  if (!has_batch_dimension(compilation.import->onnx.graph)) {
    return "the ports do not all start with one dimension whose range starts at 1";
  }
  Tensors both;
  for (const graph::Port& port : compilation.graph.inputs) both[port.name] = with_another_row(inputs.at(port.name));
  // On the CPU in the model's own types, so that this needs no GPU and rounding hides nothing.
  const std::vector<graph::Array> together = run_reference(session, compilation.import, both, progress);
  for (int64_t row = 0; row < 2; ++row) {
    Tensors one;
    for (const auto& [name, values] : both) one[name] = row_of(values, row);
    const std::vector<graph::Array> alone = run_reference(session, compilation.import, one, progress);
    for (size_t i = 0; i < alone.size(); ++i) {
      const graph::Array shared = row_of(together[i], row);
      if (shared.shape() == alone[i].shape() && graph::relative_error(shared, alone[i]) <= 1e-4) continue;
      return fmt::format("a row of the output '{}' depends on the other rows", compilation.graph.outputs[i].name);
    }
  }
  return "";
}

}  // namespace

Export export_to_triton(Session& session, const std::vector<ExportTarget>& targets, const ExportOptions& options,
                        const Progress& progress) {
  const std::string backend =
      canonical_path(join_path(parent_path(executable_path()), "../lib/weft/libtriton_weft.so"));
  if (!exists(backend)) fail(ErrorKind::failed, "Triton's back end is missing: {}", backend);
  if (!is_writable(options.folder)) fail(ErrorKind::invalid, "cannot write to {}", options.folder);

  const TemporaryFolder folder;
  ExportOptions plain = options;
  plain.folder = folder.path();
  const Compilation& first = *targets.at(0).compilation;
  if (!plain.data) plain.data = random_data(*first.import);
  Export result = export_library(session, targets, plain, progress);

  std::vector<std::string>& warnings = session.parts().warnings;
  bool batching = false;
  if (!first.import->decoder) {  // The back end batches a language model's steps itself.
    const std::string obstacle = obstacle_to_batching(session, first, plain.data->inputs, progress);
    batching = obstacle.empty();
    if (!batching) warnings.push_back("Triton will not batch requests, since " + obstacle);
  }
  progress.checkpoint();
  exporting::TritonModel model =
      exporting::add_to_repository(folder.path(), result.name, {options.folder, backend, batching});
  if (!model.warning.empty()) warnings.push_back(model.warning);
  result.folder = options.folder;
  result.files = std::move(model.files);
  result.bytes = 0;
  for (const std::string& file : result.files) result.bytes += file_status(join_path(result.folder, file)).size;
  return result;
}

}  // namespace weft::project
