// The commands that time a whole model: `bench` and `advise`.

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "json.h"
#include "measure/launch_overhead.h"
#include "project/runs.h"
#include "quantities.h"
#include "report/chrome_trace.h"
#include "report/step_table.h"
#include "support/error.h"
#include "support/file.h"
#include "support/text.h"

namespace weft::cli {
namespace {

/// The other side of `--against`. It gets the same settings, and none of the command line's decisions.
Arguments other_side(const Arguments& arguments) {
  Arguments other = arguments;
  other.source = arguments.other;
  for (auto* decisions : {&other.split, &other.fuse, &other.keep_in_float32, &other.pins, &other.forget,
                          &other.calibration, &other.choices}) {
    decisions->clear();
  }
  other.model.clear();
  other.save.clear();
  return other;
}

project::SweepOptions sweep_options(const Arguments& arguments) {
  const size_t equals = arguments.sweep.rfind('=');
  project::SweepOptions options{.dimension = arguments.sweep.substr(0, equals), .onnx_runtime = arguments.baselines};
  if (equals != std::string::npos) options.sizes = project::parse_sizes(arguments.sweep.substr(equals + 1));
  return options;
}

/// Times the model, and its baselines if they are asked for, and keeps all that in the document.
project::Run record_run(Job& job) {
  const project::Compilation& compilation = job.compilation();
  project::Document& document = job.document;
  project::Run& run = project::add_run(job.session, compilation, document, job.data().inputs, job.progress);
  if (!job.arguments.label.empty()) run.label = job.arguments.label;
  if (job.arguments.baselines) {
    run.baselines.push_back(project::measure_onnx_runtime(job.session, compilation, document, job.progress));
    document.results = project::measure_baselines(job.session, compilation, document, {}, job.progress);
  }
  return document.results.runs.back();
}

void print_findings(const std::vector<advice::Finding>& findings) {
  if (findings.empty()) return print_line("There is nothing to try: no change was faster, and no kernel stands out.");
  print_table(report::advice_table(findings));
  for (size_t i = 0; i < findings.size(); ++i) {
    const advice::Finding& finding = findings[i];
    print_line(fmt::format("\n{}. {}.\n   {}", i + 1, finding.title, finding.why));
    if (finding.gain) print_line(fmt::format("   With the change, the model is {}.", describe(*finding.gain)));
  }
}

}  // namespace

int bench(Job& job) {
  const Arguments& arguments = job.arguments;
  const project::SweepOptions sweep = sweep_options(arguments);
  if (project::is_project_path(arguments.timeline) || file_extension(arguments.timeline) == ".onnx") {
    fail(ErrorKind::invalid, "'{}' names a project or a model, and a timeline is a .json file", arguments.timeline);
  }
  const project::Compilation& compilation = job.compilation();
  const project::Document& document = job.document;

  BenchExtras extras{.dimension = sweep.dimension};
  if (!arguments.other.empty()) {
    const Arguments other_arguments = other_side(arguments);
    // With one session, a remote worker's device is allocated once.
    Job other_job(other_arguments, job.progress, job.shared_session);
    const project::Contender own{job.shared_compilation(), document};
    const project::CompilationPtr other_compilation = other_job.shared_compilation();
    const project::Contender other{other_compilation, other_job.document};
    if (project::unequally_tuned(own, other)) {
      print_message("warning", "only one side is tuned where the two differ; run 'weft tune' on both to be fair");
    }
    const project::Tensors inputs = arguments.data.empty() ? project::Tensors() : job.data().inputs;
    extras.comparison =
        project::compare(job.session, own, other, inputs, project::ComparisonOptions().seconds, job.progress);
  }
  if (!arguments.sweep.empty()) extras.sweep = project::sweep(job.session, compilation, document, sweep, job.progress);

  if (compilation.import->decoder && arguments.entry.empty()) {
    extras.steps = project::time_steps(job.session, compilation, document, job.progress);
  }

  const project::Run run = record_run(job);
  if (!arguments.timeline.empty()) write_file(arguments.timeline, report::chrome_trace(run));

  if (arguments.json) {
    print_line(bench_json(compilation, document, run, extras));
    return status_done;
  }
  print_table(report::run_summary_table(run));
  if (arguments.baselines) {
    print_line();
    print_table(report::baseline_table(compilation, document));
    print_line();
    print_table(report::run_baseline_table(run));
  }
  if (!extras.sweep.empty()) {
    print_line();
    print_table(report::sweep_table(sweep.dimension, extras.sweep));
  }
  if (!extras.steps.empty()) {
    print_line();
    print_table(report::step_table(extras.steps));
  }
  const double overhead = project::launch_overhead(run.timeline);
  print_line(fmt::format("\n{}.\nLatency {} (p99 {}), in {} of memory. The kernels' times are of one run, of {}{}.",
                         headline(compilation), time_text(run.median_us), time_text(run.p99_us),
                         format_value(static_cast<double>(run.memory_bytes), Unit::bytes),
                         time_text(overhead + project::length_of(run.timeline)),
                         overhead > 0 ? fmt::format(" with {} of launch overhead", time_text(overhead)) : ""));
  if (extras.comparison) {
    print_line(fmt::format("In turns with '{}', it is {}.", arguments.other, describe(*extras.comparison)));
  }
  return status_done;
}

int advise(Job& job) {
  const Arguments& arguments = job.arguments;
  advice::Options options{.tolerance = arguments.tolerance, .budget_seconds = parse_seconds(arguments.budget)};
  const project::CompilationPtr compilation = job.shared_compilation();
  project::Contender model{compilation, job.document};
  if (!arguments.data.empty()) options.data = job.data();
  const advice::Advice found = advice::advise(job.session, model, options, job.progress);
  model.document.results = found.results;
  if (!arguments.json) print_findings(found.findings);
  if (arguments.finding > std::ssize(found.findings)) {
    fail(ErrorKind::invalid, "there is no finding {}: there are {}", arguments.finding, found.findings.size());
  }

  const auto show = [&](const advice::Attempt& attempt) {
    if (!arguments.json) print_line("\n" + describe(attempt));
  };
  advice::Attempts attempts;
  if (arguments.try_all) {
    attempts = try_all(job.session, model, found.findings, options, show, job.progress);
  } else if (arguments.finding > 0) {
    attempts.each = {try_finding(job.session, model, found.findings[arguments.finding - 1], options, job.progress)};
    show(attempts.each[0]);
  }
  job.document = model.document;

  if (arguments.json) {
    print_line(advise_json(found, attempts));
  } else if (attempts.overall) {
    print_line(fmt::format("\nIn all, the model is {}.", describe(*attempts.overall)));
  } else if (attempts.each.empty() && !found.findings.empty()) {
    print_line("\n--try N tries a finding, and --try-all each in turn. --save keeps the outcome.");
  }
  if (arguments.save.empty() && std::ranges::any_of(attempts.each, &advice::Attempt::kept)) {
    print_message("note", "--save stores the changes that were kept");
  }
  return status_done;
}

}  // namespace weft::cli
