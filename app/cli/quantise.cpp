// `weft quantise`.

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "json.h"
#include "report/quantisation_tables.h"
#include "support/error.h"
#include "support/file.h"

namespace weft::cli {
namespace {

quantise::Options options_of(const Arguments& arguments) {
  const Arguments::Quantise& given = arguments.quantise;
  if (given.format.empty()) fail(ErrorKind::invalid, "say what to quantise to: --to int8, fp8 or int4");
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
  options.percentile = given.percentile.value_or(options.percentile);
  options.block = given.block.value_or(options.block);
  return options;
}

void check_output(const std::string& path, const project::ModelFile& model) {
  if (file_extension(path) != ".onnx" || is_folder(path)) {
    fail(ErrorKind::invalid, "the quantised model is an .onnx file, and '{}' is not", path);
  }
  std::vector<std::string> sources = model.onnx.data_files;
  sources.push_back(model.path);
  for (const std::string& source : sources) {
    if (canonical_path(source) != canonical_path(path) && canonical_path(source) != canonical_path(path + ".data"))
      continue;
    fail(ErrorKind::invalid, "writing '{}' would replace '{}', which is the float model's", path, source);
  }
  if (!is_writable(path)) fail(ErrorKind::failed, "cannot write '{}'", path);
}

}  // namespace

int quantise_model(Job& job) {
  const Arguments& arguments = job.arguments;
  project::Settings& settings = job.document.settings;
  // A project that has the decisions needs no data to write them out.
  const bool only_writes = settings.quantisation && arguments.quantise.format.empty() && arguments.calibration.empty();
  if (only_writes && (arguments.output.empty() || arguments.quantise.max_error > 0 || arguments.quantise.survey ||
                      !arguments.quantise.keep_float.empty())) {
    fail(ErrorKind::invalid,
         "-o FILE alone writes the project's quantised model; to decide anew, give --to and --calibrate");
  }
  if (!only_writes && arguments.output.empty() && arguments.save.empty() && !arguments.quantise.survey) {
    fail(ErrorKind::invalid, "say where the result goes: -o FILE.onnx, or --save FILE.weftproj");
  }
  if (!arguments.output.empty()) check_output(arguments.output, *job.float_model());

  quantise::Outcome outcome{.chosen = settings.quantisation};
  if (!only_writes) {
    const quantise::Options options = options_of(arguments);
    job.decide_in_floats();
    outcome = quantise::quantise(job.session, job.document, options, job.progress);
    job.set_quantisation(outcome.chosen);
  }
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
    if (outcome.chosen && !only_writes) print_line(outcome.verdict);
    for (const std::string& file : files) print_line(fmt::format("Wrote '{}'.", file));
  }
  if (!outcome.chosen) fail(ErrorKind::failed, "{} Nothing was written.", outcome.verdict);
  return status_done;
}

}  // namespace weft::cli
