// The commands that only show what is known.

#include <algorithm>
#include <utility>

#include "commands.h"
#include "compiler/chains.h"
#include "console.h"
#include "json.h"
#include "project/samples.h"
#include "support/error.h"
#include "support/file.h"
#include "support/text.h"

namespace weft::cli {
namespace {

using project::Compilation;

void print_ports(const std::string& title, const std::vector<project::PortSummary>& ports) {
  if (ports.empty()) return;
  report::Table table{.title = title, .columns = {{"Name"}, {"Type"}}};
  for (const project::PortSummary& port : ports) table.rows.push_back({port.name, type_text(port)});
  print_line();
  print_table(table);
}

void print_model(const project::Import& import) {
  const onnx::Model& model = import.model->onnx;
  const project::ModelSummary summary = summarize(import);
  std::vector<std::string> origin = {model.producer.empty() ? "an unnamed producer" : model.producer};
  for (const auto& [domain, version] : model.opsets) {
    origin.push_back(fmt::format("{} {}", domain.empty() ? "opset" : domain, version));
  }
  std::vector<std::string> sizes;
  for (const onnx::BoundDimension& dimension : import.onnx.dimensions) {
    sizes.push_back(dimension.name + "=" + project::to_string(dimension.extent) +
                    (dimension.assumed ? " (assumed)" : ""));
  }
  print_line(fmt::format("{}, from {}", file_name(import.model->path), joined(origin)));
  print_line(fmt::format("{}; {} in {}; {}{}{}", counted(model.graph.nodes.size(), "node"),
                         counted(summary.parameters, "parameter"),
                         format_value(static_cast<double>(summary.weight_bytes), Unit::bytes),
                         format_value(summary.flops, Unit::flops), sizes.empty() ? "" : " at ", joined(sizes)));
  print_ports("Inputs", summary.inputs);
  print_ports("Outputs", summary.outputs);

  report::Table operators{.title = "Operators", .columns = {{"Type"}, {"Nodes", Unit::count}}};
  for (const auto& [type, count] : summary.operators) operators.rows.push_back({type, static_cast<double>(count)});
  std::ranges::stable_sort(operators.rows, std::greater(), [](const auto& row) { return std::get<double>(row[1]); });
  print_line();
  print_table(operators);
  if (import.onnx.unsupported.empty()) print_line("\nAll of it is supported.");
}

void print_groups(const Compilation& compilation) {
  std::multimap<fusion::GroupId, const fusion::Boundary*> boundaries;
  for (const fusion::Boundary& boundary : compilation.partition.boundaries) {
    if (!boundary.writers.empty()) boundaries.emplace(boundary.writers.back(), &boundary);
  }
  print_line("Groups, in the order that they run");
  for (fusion::GroupId group = 0; group < std::ssize(compilation.kernel_of); ++group) {
    const project::ModelKernel& kernel = compilation.kernels[compilation.kernel_of[group]];
    print_line(fmt::format("{:4}  {}  {}", group, kernel.name, problem_text(kernel)));
    const std::vector<std::string> nodes = node_names(compilation, group);
    if (!nodes.empty()) print_line("        from " + joined(nodes));
    for (const graph::ChoicePoint& link : compiler::links_in(compilation, group))
      print_line(fmt::format("        chains at {}: {}", link.tensor, compiler::why_chained(compilation, link)));
    for (auto [entry, end] = boundaries.equal_range(group); entry != end; ++entry) {
      const fusion::Boundary& boundary = *entry->second;
      print_line(fmt::format("        stores {}{}: {}", compilation.graph[boundary.tensor].name,
                             boundary.forcible ? " (--fuse overrides this)" : "", boundary.reason));
    }
  }
  bool first = true;
  for (const graph::Change& change : compilation.graph.history) {
    if (change.pass != "note_stray_quantisers") continue;
    print_line(fmt::format("{}  {}", std::exchange(first, false) ? "\nWasted Q/DQ pairs\n" : "", change.description));
  }
}

void explain_kernel(Job& job, project::KernelId kernel) {
  const Arguments& arguments = job.arguments;
  const Compilation& compilation = job.compilation();
  const project::Schedule schedule = arguments.schedule.empty() ? choice_of(compilation, job.document, kernel).schedule
                                                                : project::parse_schedule(arguments.schedule);
  const project::CandidateView view = view_candidate(compilation, kernel, schedule);
  if (!arguments.binary.empty()) {
    write_file(arguments.binary, project::compile_candidate(job.session, compilation, kernel, schedule, job.progress));
  }
  std::string listing;
  if (arguments.show == "ptx" || arguments.show == "assembly" || arguments.show == "sass") {
    listing = project::compile_candidate(
        job.session, compilation, kernel, schedule, job.progress,
        arguments.show == "ptx" ? project::MachineCode::ptx : project::MachineCode::assembly);
  }
  if (arguments.json) {
    print_line(kernel_json(compilation, job.document, kernel, schedule, listing));
  } else if (!listing.empty()) {
    print_text(listing + "\n");
  } else if (arguments.show == "script") {
    if (view.script.empty()) fail(ErrorKind::invalid, "the rule-based kernel has no script; try --show ir");
    print_line(view.script);
  } else if (arguments.show != "candidates") {
    print_line(arguments.show == "ir" ? view.ir : view.source);
  } else {
    print_line(fmt::format("{}  {}\n{}: {}", compilation.kernels[kernel].name,
                           problem_text(compilation.kernels[kernel]), to_string(schedule), view.launch));
    if (!arguments.binary.empty()) return;
    const advice::KernelPage page = advice::kernel_page(compilation, job.document, kernel, schedule);
    print_line();
    for (const std::string& sentence : page.bound) print_line(sentence);
    if (page.limit.empty()) print_line("For its roofline, run 'weft bench --baselines --save' on the device.");
    if (!page.parameters.empty()) {
      print_line();
      print_table(report::parameter_table(page.parameters));
    }
    print_line();
    print_table(report::sorted_by(report::candidate_table(compilation, job.document, kernel), "Time"));
  }
}

/// The run with a label; else the one that is `age` runs before the last.
project::Run find_run(const std::string& path, const std::string& label, size_t age) {
  if (!project::is_project_path(path)) fail(ErrorKind::invalid, "'{}' is not a project, so it has no runs", path);
  const std::vector<project::Run> runs = project::open_document(path).results.runs;
  std::vector<std::string> labels;
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    if (label.empty() ? labels.size() == age : run->label == label) return *run;
    labels.push_back("'" + run->label + "'");
  }
  if (label.empty() || runs.empty()) {
    fail(ErrorKind::invalid, "'{}' has {}; 'weft bench --save' adds one", path, counted(runs.size(), "run"));
  }
  fail(ErrorKind::invalid, "'{}' has no run '{}'; it has {}", path, label, joined(labels));
}

}  // namespace

std::string headline(const Compilation& compilation) {
  return fmt::format("{} ({} distinct) from {}, for {} ({})", counted(compilation.kernel_of.size(), "kernel"),
                     compilation.kernels.size(), counted(compilation.fates.size(), "node"),
                     project::device_label(compilation.target), describe(compilation));
}

void print_choices(const Compilation& compilation, const project::Document& document) {
  const report::Table table = report::choice_table(compilation, document);
  if (table.rows.empty()) return;
  print_line();
  print_table(table);
}

int inspect(Job& job) {
  if (!job.arguments.tensor.empty()) return inspect_tensor(job);
  const project::Import& import = *job.import();
  if (job.arguments.json) {
    print_line(inspect_json(import));
  } else {
    print_model(import);
  }
  onnx::require_supported(import.onnx);
  return status_done;
}

int explain(Job& job) {
  if (job.arguments.memory) return explain_memory(job);
  const Compilation& compilation = job.compilation();
  const std::vector<project::KernelId> kernels = job.named_kernels();
  if (kernels.size() > 1) fail(ErrorKind::invalid, "explain takes one --kernel");
  if (!kernels.empty()) {
    explain_kernel(job, kernels[0]);
  } else if (job.arguments.json) {
    print_line(explain_json(compilation, job.document));
  } else {
    print_groups(compilation);
    print_line();
    print_table(report::kernel_table(compilation, job.document));
    print_choices(compilation, job.document);
    print_line("\n" + headline(compilation) + (totals_of(compilation, job.document).us ? "." : "; not measured."));
  }
  return status_done;
}

int report(Job& job) {
  const Compilation& compilation = job.compilation();
  const std::string& output = job.arguments.output;
  std::vector<std::string> files;
  if (file_extension(output) == ".html") {
    write_file(files.emplace_back(output), report::html_report(compilation, job.document));
  } else {
    for (const report::Table& table : report::report_tables(compilation, job.document)) {
      write_file(files.emplace_back(join_path(output, table.name + ".csv")), report::to_csv(table));
    }
  }
  print_line(job.arguments.json ? files_json(files) : "Wrote " + joined(files));
  return status_done;
}

int compare(const Arguments& arguments) {
  if (!arguments.runs.empty() && arguments.runs.size() != 2)
    fail(ErrorKind::invalid, "give --run twice, or not at all");
  const std::vector<std::string> labels = arguments.runs.empty() ? std::vector<std::string>(2) : arguments.runs;
  const bool alone = arguments.other.empty();
  const project::Run before = find_run(arguments.source, labels[0], alone ? 1 : 0);
  const project::Run after = find_run(alone ? arguments.source : arguments.other, labels[1], 0);
  if (arguments.json) {
    print_line(compare_json(before, after));
    return status_done;
  }
  print_table(report::comparison_table(before, after));
  print_line();
  for (const project::Run* run : {&before, &after}) {
    print_line(fmt::format("{}: {} in {} on {} ({})", run->label, format_value(run->median_us, Unit::microseconds),
                           counted(run->kernels.size(), "kernel"), run->device, run->description));
  }
  print_line("These runs were timed at different moments. For a verdict, use 'weft bench --against'.");
  return status_done;
}

int sample(const Arguments& arguments) {
  if (!arguments.name.empty()) {
    print_line(project::sample_path(arguments.name));
    return status_done;
  }
  report::Table table{.title = "Samples", .columns = {{"Name"}, {"Model"}}};
  for (const project::Sample& sample : project::samples()) table.rows.push_back({sample.name, sample.description});
  print_table(table);
  return status_done;
}

}  // namespace weft::cli
