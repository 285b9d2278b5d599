// ONNX Runtime as a baseline and as a reference. It runs in the user's Python, so Weft links none of it.

#include <algorithm>
#include <charconv>
#include <csignal>

#include "measure/comparison.h"
#include "measure/parts.h"
#include "measure/python.h"
#include "onnx/tensor_file.h"
#include "protocol/stream.h"
#include "support/embedded.h"
#include "support/process.h"

namespace weft {
std::span<const EmbeddedFile> onnx_runtime_scripts();
}  // namespace weft

namespace weft::measure {
namespace {

/// Why it cannot be started for this model; empty if it can.
std::string obstacle_to(const Import& import, const std::string& python) {
  const auto names_match = [](const graph::Port& port, const onnx::Declaration& output) {
    return port.name == output.name;
  };
  const onnx::Body& whole = import.model->onnx.graph;
  const auto is_inside = [&](const graph::Port& port) {
    return std::ranges::count(whole.inputs, port.name, &onnx::Declaration::name) +
               std::ranges::count(whole.optional_inputs, port.name, &onnx::Declaration::name) ==
           0;
  };
  if (!std::ranges::equal(import.onnx.graph.outputs, whole.outputs, names_match) ||
      std::ranges::any_of(import.onnx.graph.inputs, is_inside)) {
    return "It would run the whole model, and this one is cut.";
  }
  if (!find_program(python).empty()) return "";
  return fmt::format("There is no '{}'. Install Python, then: python3 -m pip install onnxruntime", python);
}

struct Answer {
  std::string first_line;
  std::string rest;
};

/// The command that runs a script with the model, `folder`, in which it finds the inputs, and `arguments`.
Command prepare_script(const std::string& python, std::string_view name, const Import& import, const Tensors& inputs,
                       const TemporaryFolder& folder, const Command& arguments) {
  write_file(folder / "script.py", std::ranges::find(onnx_runtime_scripts(), name, &EmbeddedFile::name)->content);
  const std::vector<graph::Array> ordered = ordered_inputs(import.onnx.graph, inputs);
  std::string names;
  for (size_t i = 0; i < ordered.size(); ++i) {
    onnx::write_tensor(folder / fmt::format("input_{}.npy", i), {"", ordered[i]});
    names += import.onnx.graph.inputs[i].name + '\0';
  }
  write_file(folder / "names", names);
  Command command = {python, folder / "script.py", import.model->path, folder.path()};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

Answer run_script(const std::string& python, std::string_view name, const Import& import, const Tensors& inputs,
                  const TemporaryFolder& folder, const Command& arguments, const Progress& progress) {
  const Command command = prepare_script(python, name, import, inputs, folder, arguments);
  const ExitStatus status = run_process(command, {}, 0, {}, progress).status;
  if (!exists(folder / "result.txt")) return {"failed", fmt::format("'{}' ended with {}.", python, to_string(status))};
  const std::string result = read_file(folder / "result.txt");
  return {result.substr(0, result.find('\n')), result.substr(result.find('\n') + 1)};
}

}  // namespace

Baseline measure_onnx_runtime(Session& session, const Compilation& compilation, const Document& document,
                              const Progress& progress) {
  const Import& import = *compilation.import;
  const std::string python = find_python(session.environment().python);
  Baseline baseline{.name = "ONNX Runtime", .note = obstacle_to(import, python)};
  if (!session.environment().worker.empty()) {
    baseline.note = "It is timed only on this machine, and the worker may be on another.";
  }
  if (!baseline.note.empty()) return baseline;

  progress.report("Timing ONNX Runtime");
  const Target& target = compilation.target;
  const bool exact =
      compilation.precision == passes::Precision::model || compilation.precision == passes::Precision::fp32;
  const Command arguments = {target.is_gpu() ? "cuda" : "cpu", std::to_string(target.is_gpu() ? 0 : target.processors),
                             exact ? "fp32" : "tf32"};
  const TemporaryFolder folder;
  Process process(
      prepare_script(python, "time_onnx_runtime.py", import, random_data(import).inputs, folder, arguments));
  protocol::Inbox replies(process.output());
  const auto next_line = [&] {
    for (; !replies.ended(); progress.checkpoint()) {
      if (std::optional<std::string> line = replies.line(0.1)) return *line;
    }
    return std::string();
  };
  const auto ended = [&] { return fmt::format("'{}' ended with {}.", python, to_string(process.wait())); };
  std::string greeting;
  do {
    greeting = next_line();  // An interpreter's start-up files may print too.
  } while (!replies.ended() && !greeting.starts_with("ready ") && !greeting.starts_with("absent "));
  const size_t space = greeting.find(' ');
  baseline.note = space == std::string::npos ? ended() : greeting.substr(space + 1);
  if (!greeting.starts_with("ready ")) return baseline;

  // Its threads spin long after a run, so it is stopped outside its own turns.
  process.kill(SIGSTOP);
  const Timer runtime = [&](double seconds) {
    constexpr std::string_view prefix = "time ";
    process.kill(SIGCONT);
    write_stream(process.input(), fmt::format("{}\n", seconds));
    const std::string reply = next_line();
    if (!reply.starts_with(prefix)) fail(ErrorKind::failed, "ONNX Runtime failed while it was timed: {}", ended());
    process.kill(SIGSTOP);
    double us = 0;
    std::from_chars(reply.data() + prefix.size(), reply.data() + reply.size(), us);
    return us;
  };
  baseline.comparison =
      compare(timer_for(session, compilation, document, {}, progress), runtime, {.bias = bias_of(target)}, progress);
  baseline.us = baseline.comparison->other_us;
  return baseline;
}

OnnxRuntimeOutputs run_onnx_runtime(Session& session, const Compilation& compilation, const Tensors& inputs,
                                    const Progress& progress) {
  const Import& import = *compilation.import;
  const std::string python = find_python(session.environment().python);
  if (std::string obstacle = obstacle_to(import, python); !obstacle.empty()) return {.obstacle = std::move(obstacle)};
  for (const onnx::Node& node : import.model->onnx.graph.nodes) {
    if (compilation.registry.find_formula(qualified_type(node)) == nullptr) continue;
    return {.obstacle = fmt::format("A plugin defines {}.", qualified_type(node))};
  }

  progress.report("Running ONNX Runtime");
  const TemporaryFolder folder;
  const Answer answer = run_script(python, "run_onnx_runtime.py", import, inputs, folder, {}, progress);
  if (answer.first_line != "done") return {.obstacle = answer.rest, .failed = answer.first_line != "absent"};
  OnnxRuntimeOutputs result{.version = answer.rest};
  for (size_t i = 0; i < import.onnx.graph.outputs.size(); ++i) {
    result.outputs.push_back(onnx::read_tensor(folder / fmt::format("output_{}.npy", i)).values);
  }
  return result;
}

}  // namespace weft::measure
