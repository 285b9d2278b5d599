// The commands that take a closer look: at a tensor, the memory, what differs between two models, or what fails.

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "json.h"
#include "measure/check_data.h"
#include "onnx/tensor_file.h"
#include "support/error.h"
#include "support/file.h"
#include "support/process.h"

namespace weft::cli {
namespace {

void print_histogram(const graph::Array& values) {
  constexpr int bins = 16;
  constexpr int64_t longest_bar = 40;
  const project::Statistics statistics = project::statistics_of(values, bins);
  if (statistics.histogram.empty()) return;
  report::Table table = report::histogram_table(statistics);
  table.columns.push_back({""});
  const int64_t most = std::ranges::max(statistics.histogram);
  for (size_t bin = 0; bin < table.rows.size(); ++bin) {
    table.rows[bin].emplace_back(std::string((statistics.histogram[bin] * longest_bar + most - 1) / most, '#'));
  }
  print_line();
  print_table(table);
}

}  // namespace

int inspect_tensor(Job& job) {
  const Arguments& arguments = job.arguments;
  if (!arguments.output.empty() && file_extension(arguments.output) != ".npy" &&
      file_extension(arguments.output) != ".pb") {
    fail(ErrorKind::invalid, "a tensor's file ends in .npy or .pb, and '{}' does not", arguments.output);
  }
  const project::ImportPtr& import = job.import();
  const bool compiles = import->onnx.unsupported.empty();
  const project::TensorValues tensor =
      project::is_weight(*import, arguments.tensor)
          ? project::look_at_weight(*import, arguments.tensor, job.progress)
          : project::look_at(job.session, import, compiles ? &job.compilation() : nullptr, job.document, job.data(),
                             arguments.tensor, job.progress);
  if (!arguments.output.empty()) onnx::write_tensor(arguments.output, {tensor.name, tensor.values});
  if (arguments.json) {
    print_line(tensor_json(tensor));
    return status_done;
  }
  constexpr int64_t most_shown = 8;
  print_table(report::statistics_table(tensor));
  print_histogram(tensor.values);
  std::string first;
  for (int64_t i = 0; i < std::min(tensor.values.size(), most_shown); ++i)
    first += " " + project::element_text(tensor.values, i);
  print_line(
      fmt::format("\nThe values are {}:{}{}", tensor.origin, first, tensor.values.size() > most_shown ? " ..." : ""));
  return status_done;
}

int explain_memory(Job& job) {
  if (!job.arguments.kernels.empty()) fail(ErrorKind::invalid, "give --memory or --kernel, and not both");
  const project::Compilation& compilation = job.compilation();
  const project::MemoryUse use = project::memory_use(compilation, job.document, job.progress);
  if (job.arguments.json) {
    print_line(memory_json(use));
    return status_done;
  }
  constexpr size_t most_weights = 10;
  report::Table weights = report::held_table(compilation, use.stored);
  weights.title = "The largest weights, as the model stores them";
  weights.rows.resize(std::min(weights.rows.size(), most_weights));
  print_table(weights);
  if (!use.tensors.empty()) {
    report::Table alive = report::held_table(compilation, use.alive_at(use.peak()));
    alive.title = fmt::format("Alive at the peak, {} during launch {}",
                              format_value(static_cast<double>(use.alive[use.peak()]), Unit::bytes), use.peak());
    print_line();
    print_table(alive);
  }
  print_line(fmt::format("\n{}.\n{}", headline(compilation), describe(use)));
  return status_done;
}

int diff(Job& job) {
  const std::string other = project::open_document(job.arguments.other).model;
  const project::ModelDifferences differences =
      compare_models(import_like(*job.import(), job.document.settings, other), job.import(), job.progress);
  if (job.arguments.json) {
    print_line(diff_json(differences));
    return status_done;
  }
  if (!differences.differences.empty()) {
    print_table(report::difference_table(differences));
    print_line();
  }
  print_line(describe(differences));
  return status_done;
}

int reduce(Job& job) {
  const Arguments& arguments = job.arguments;
  const project::Compilation& compilation = job.compilation();
  const project::Reduction reduction =
      project::reduce(job.session, compilation, job.document, project::for_check(job.data(), compilation).inputs,
                      arguments.output, arguments.tolerance, job.progress);
  if (arguments.json) {
    print_line(reduce_json(reduction));
    return status_done;
  }
  Command again = {"weft", "verify", reduction.files[0], "--data", reduction.files[1]};
  if (arguments.tolerance > 0) again.insert(again.end(), {"--tolerance", fmt::format("{}", arguments.tolerance)});
  if (!arguments.reference.empty()) again.insert(again.end(), {"--reference", arguments.reference});
  print_table(report::verification_table(reduction.verification));
  print_line(fmt::format("\n{}\nTo see it fail: {}", describe(reduction), quote_command(again)));
  return status_done;
}

}  // namespace weft::cli
