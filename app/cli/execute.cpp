// The commands that run kernels.

#include <fmt/core.h>

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "ir/print.h"
#include "ir/shape.h"
#include "json.h"
#include "measure/check_data.h"
#include "onnx/tensor_file.h"
#include "quantities.h"
#include "support/file.h"
#include "support/process.h"
#include "support/text.h"

namespace weft::cli {
namespace {

using project::Compilation;

/// NumPy's format if the inputs came in it, else ONNX's.
std::string output_extension(const Arguments& arguments) {
  if (!arguments.format.empty()) return "." + arguments.format;
  const std::vector<std::string> files =
      is_folder(arguments.data) ? list_folder(arguments.data) : std::vector{arguments.data};
  const auto has = [&](std::string_view extension) { return std::ranges::count(files, extension, file_extension) > 0; };
  return !has(".pb") && (has(".npy") || has(".npz")) ? ".npy" : ".pb";
}

void print_trace(const Compilation& compilation, const project::AccuracyTrace& trace) {
  print_table(report::accuracy_table(compilation, trace));
  if (trace.first_divergence) {
    const project::TensorAccuracy& first = trace.tensors[*trace.first_divergence];
    const std::string& kernel = compilation.kernels[compilation.kernel_of[first.group]].name;
    print_line(fmt::format("\nThe first to {} is '{}', in {}.", first.overflows > 0 ? "overflow" : "diverge",
                           first.tensor, kernel));
  }
  if (trace.remedy) {
    const project::Document advised{.decisions = {.keep_in_float32 = trace.remedy->tensors}};
    print_line(fmt::format("To mend that, add {}", quote_command(project::to_arguments(advised))));
    print_line(trace.remedy->mends_outputs ? "Weft tried it, and all outputs were then within the limit."
                                           : "Weft tried it, and a later tensor still diverged: trace again with it.");
  }
  print_line();
}

void print_tuning(Job& job, const project::Tuning& tuning) {
  const Compilation& compilation = job.compilation();
  const std::vector<project::KernelId> kernels = job.named_kernels();
  if (kernels.size() == 1) {
    print_table(report::sorted_by(report::candidate_table(compilation, job.document, kernels[0]), "Time"));
  } else {
    print_table(report::kernel_table(compilation, job.document));
  }
  if (kernels.empty()) print_choices(compilation, job.document);
  print_line(fmt::format("\n{}.\n{} {} in {}.", headline(compilation), tuning.cancelled ? "Stopped after" : "Tried",
                         counted(tuning.candidates, "new candidate"), duration_text(tuning.seconds)));
  const project::Totals totals = totals_of(compilation, job.document);
  if (totals.us && totals.untuned_us) {
    print_line(fmt::format("The kernels' times add up to {}; untuned, to {}.", time_text(*totals.us),
                           time_text(*totals.untuned_us)));
  }
}

}  // namespace

int run(Job& job) {
  const Arguments& arguments = job.arguments;
  const Compilation& compilation = job.compilation();
  const project::Tensors inputs = arguments.data.empty() ? project::Tensors() : job.data().inputs;
  const std::vector<graph::Array> outputs = project::run(job.session, compilation, job.document, inputs, job.progress);
  if (const std::string warning = project::overflow_warning(compilation, outputs); !warning.empty()) {
    print_message("warning", warning + "; --calibrate DATA keeps such tensors in float32");
  }

  const std::string extension = output_extension(arguments);
  report::Table table{.title = "Outputs", .columns = {{"Name"}, {"Type"}, {"File"}}};
  std::vector<std::string> files;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = compilation.graph.outputs[i].name;
    files.push_back(join_path(arguments.output, fmt::format("output_{}{}", i, extension)));
    onnx::write_tensor(files.back(), {name, outputs[i]});
    const std::string type =
        fmt::format("{}{}", name_of(outputs[i].type()), ir::to_string(ir::make_shape(outputs[i].shape())));
    table.rows.push_back({name, type, files.back()});
  }
  if (arguments.json) {
    print_line(files_json(files));
  } else {
    print_table(table);
  }
  return status_done;
}

int verify(Job& job) {
  const Arguments& arguments = job.arguments;
  const Compilation& compilation = job.compilation();
  const project::Data data = project::for_check(job.data(), compilation);
  const project::Verification verification =
      project::verify(job.session, compilation, job.document, data, arguments.tolerance, job.progress);
  std::optional<project::AccuracyTrace> trace;
  if (arguments.trace)
    trace = project::trace_accuracy(job.session, compilation, job.document, data, arguments.tolerance, job.progress);

  if (arguments.json) {
    print_line(verify_json(compilation, verification, trace));
  } else {
    if (trace) print_trace(compilation, *trace);
    print_table(report::verification_table(verification));
    print_line(fmt::format("\n{} on {} ({}).{}", verification.passed() ? "Passed" : "FAILED",
                           project::device_label(compilation.target), describe(compilation),
                           verification.passed() || trace ? "" : " --trace finds the first kernel that diverges."));
  }
  if (!verification.passed() && data.random) {
    print_message("note", "the inputs were random, and real ones may fare better: give some with --data");
  }
  return verification.passed() ? status_done : status_failed;
}

int tune(Job& job) {
  const Arguments& arguments = job.arguments;
  project::TuneOptions options{.budget_seconds = parse_seconds(arguments.budget),
                               .schedules_only = arguments.schedules_only};
  options.kernels = job.named_kernels();
  if (!arguments.schedule.empty()) options.schedule = project::parse_schedule(arguments.schedule);
  const project::CompilationPtr untuned = job.shared_compilation();
  const project::ModelTuning tuned = project::tune_model(job.session, {untuned, job.document}, options, job.progress);
  const project::Tuning& tuning = tuned.tuning;
  const Compilation& compilation = *tuned.compilation;
  job.adopt(tuned.compilation);
  const bool changed = tuning.results.chosen != job.document.results.chosen;
  job.document.results = tuning.results;

  if (arguments.json) {
    print_line(tune_json(compilation, job.document, tuning));
  } else {
    print_tuning(job, tuning);
  }
  if (changed && project::is_project_path(arguments.source) && arguments.save.empty()) {
    print_message("note", "the project keeps the schedules that it has; --save stores the new ones");
  }
  for (const std::string& fault : tuning.faults) print_message("error", fault);
  return tuning.cancelled ? status_interrupted : tuning.faults.empty() ? status_done : status_failed;
}

}  // namespace weft::cli
