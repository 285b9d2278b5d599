// `weft quantise`.

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "json.h"
#include "quantise/destination.h"
#include "quantities.h"
#include "report/quantisation_tables.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::cli {
namespace {

quantise::Options options_of(const Arguments& arguments) {
  const Arguments::Quantise& given = arguments.quantise;
  if (arguments.calibration.size() != 1) {
    fail(ErrorKind::invalid, "quantising needs --calibrate DATA once, with a folder or an archive of real inputs");
  }
  quantise::Options options{.format = project::parse_code_format(given.format),
                            .data = arguments.calibration[0],
                            .most_samples = given.samples,
                            .smooth = !given.no_smoothing,
                            .keep_float = {given.keep_float.begin(), given.keep_float.end()},
                            .max_error = given.max_error,
                            .survey = given.survey};
  const bool is_int4 = options.format == project::CodeFormat::int4;
  if (is_int4 && (!given.ranges.empty() || given.percentile)) {
    fail(ErrorKind::invalid, "--ranges and --percentile are for activations, which int4 leaves in floats");
  }
  if (!is_int4 && given.block) fail(ErrorKind::invalid, "--block is for int4");
  if (given.percentile && !given.ranges.empty() && given.ranges != "percentile") {
    fail(ErrorKind::invalid, "--percentile does not go with --ranges {}", given.ranges);
  }
  if (given.ranges == "maximum") options.ranges = quantise::RangeMethod::maximum;
  if (given.ranges == "percentile" || given.percentile) options.ranges = quantise::RangeMethod::percentile;
  if (!arguments.budget.empty()) {
    if (!given.survey && given.max_error == 0) fail(ErrorKind::invalid, "--budget is for --survey and --max-error");
    options.budget_seconds = parse_seconds(arguments.budget);
  }
  options.percentile = given.percentile.value_or(options.percentile);
  options.block = given.block.value_or(options.block);
  return options;
}

void check_output(const std::string& path, const project::ModelFile& model) {
  if (file_extension(path) != ".onnx" || is_folder(path)) {
    fail(ErrorKind::invalid, "the quantised model is an .onnx file, and '{}' is not", path);
  }
  quantise::require_apart(path, model);
  if (!is_writable(path)) fail(ErrorKind::failed, "cannot write '{}'", path);
}

/// For a project that has its decisions. It needs no data to write them out, and with data it measures them again.
quantise::Outcome recall_quantisation(Job& job) {
  const Arguments& arguments = job.arguments;
  const Arguments::Quantise& given = arguments.quantise;
  if (given.max_error > 0 || given.survey || !given.keep_float.empty() || !given.ranges.empty() || given.percentile ||
      given.no_smoothing || given.block || !arguments.budget.empty()) {
    fail(ErrorKind::invalid, "the project is quantised already; to decide anew, give --to and --calibrate");
  }
  if (arguments.calibration.size() > 1 || (arguments.output.empty() && arguments.calibration.empty())) {
    fail(ErrorKind::invalid,
         "the project is quantised already: -o FILE.onnx writes its model, and --calibrate DATA, once, measures it");
  }
  quantise::Outcome outcome{.chosen = job.document.settings.quantisation};
  if (arguments.calibration.empty()) return outcome;
  outcome.assessment = quantise::assess(
      job.session, job.document, {.data = arguments.calibration[0], .most_samples = given.samples}, job.progress);
  outcome.verdict = describe(*outcome.assessment);
  return outcome;
}

quantise::Outcome decide_quantisation(Job& job) {
  const Arguments& arguments = job.arguments;
  if (arguments.quantise.format.empty()) fail(ErrorKind::invalid, "say what to quantise to: --to int8, fp8 or int4");
  if (arguments.output.empty() && arguments.save.empty() && !arguments.quantise.survey) {
    fail(ErrorKind::invalid, "say where the result goes: -o FILE.onnx, or --save FILE.weftproj");
  }
  const quantise::Options options = options_of(arguments);
  job.decide_in_floats();
  quantise::Outcome outcome = quantise::quantise(job.session, job.document, options, job.progress);
  job.set_quantisation(outcome.chosen);
  return outcome;
}

}  // namespace

int quantise_model(Job& job) {
  const Arguments& arguments = job.arguments;
  const project::Settings& settings = job.document.settings;
  if (!arguments.output.empty()) check_output(arguments.output, *job.float_model());
  const quantise::Outcome outcome =
      settings.quantisation && arguments.quantise.format.empty() ? recall_quantisation(job) : decide_quantisation(job);
  std::vector<std::string> files;
  if (outcome.chosen && !arguments.output.empty()) {
    files = quantise::write_quantised(job.float_model(), settings, arguments.output, job.progress).files;
  }

  for (const std::string& note : outcome.notes) print_message("note", note);
  if (arguments.json) {
    print_line(quantise_json(outcome, files));
  } else {
    if (!outcome.layers.empty() && outcome.layers[0].error) {
      print_table(report::layer_table(outcome, outcome.chosen.get()));
      print_line();
    }
    if (!outcome.front.empty()) {
      print_table(report::front_table(outcome));
      print_line();
    }
    if (outcome.assessment) print_line(outcome.verdict);
    for (const std::string& file : files) print_line(fmt::format("Wrote '{}'.", file));
  }
  if (!outcome.chosen) fail(ErrorKind::failed, "{} Nothing was written.", outcome.verdict);
  return status_done;
}

}  // namespace weft::cli
