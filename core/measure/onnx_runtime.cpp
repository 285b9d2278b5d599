// ONNX Runtime as a baseline. It runs in the user's Python, so Weft links none of it.

#include <algorithm>
#include <charconv>

#include "measure/parts.h"
#include "onnx/tensor_file.h"
#include "support/embedded.h"
#include "support/process.h"

namespace weft {
std::span<const EmbeddedFile> onnx_runtime_script();
}  // namespace weft

namespace weft::measure {
namespace {

/// An interpreter, or a virtual environment's.
std::string find_python(const std::string& named) {
  if (is_folder(named)) return join_path(named, "bin/python");
  return named.empty() ? "python3" : named;
}

}  // namespace

Baseline measure_onnx_runtime(Session& session, const Compilation& compilation, const Progress& progress) {
  Baseline baseline{.name = "ONNX Runtime"};
  const Import& import = *compilation.import;
  const std::string python = find_python(session.environment().python);
  const auto names_match = [](const graph::Port& port, const onnx::Declaration& output) {
    return port.name == output.name;
  };
  if (!session.environment().worker.empty()) {
    baseline.note = "It is timed only on this machine, and the worker may be on another.";
  } else if (!std::ranges::equal(import.onnx.graph.outputs, import.model->onnx.graph.outputs, names_match)) {
    baseline.note = "It would run the whole model, and this one is cut.";
  } else if (find_program(python).empty()) {
    baseline.note = fmt::format("There is no '{}'. Install Python, then: python3 -m pip install onnxruntime", python);
  }
  if (!baseline.note.empty()) return baseline;

  progress.report("Timing ONNX Runtime");
  const TemporaryFolder folder;
  write_file(folder / "script.py", onnx_runtime_script()[0].content);
  const std::vector<graph::Array> inputs = ordered_inputs(import.onnx.graph, random_data(import).inputs);
  for (size_t i = 0; i < inputs.size(); ++i)
    onnx::write_tensor(folder / fmt::format("input_{}.npy", i), {"", inputs[i]});
  const Target& target = compilation.target;
  Process process({python, folder / "script.py", import.model->path, folder.path(), target.is_gpu() ? "cuda" : "cpu",
                   std::to_string(target.is_gpu() ? 0 : target.processors)});
  std::optional<ExitStatus> status;
  while (!(status = process.wait_for(0.1))) progress.checkpoint();

  if (!exists(folder / "result.txt")) {
    baseline.note = fmt::format("'{}' ended with {}.", python, to_string(*status));
    return baseline;
  }
  const std::string result = read_file(folder / "result.txt");
  double us = 0;
  std::from_chars(result.data(), result.data() + result.size(), us);
  if (us > 0) baseline.us = us;
  baseline.note = result.substr(result.find('\n') + 1);
  return baseline;
}

}  // namespace weft::measure
