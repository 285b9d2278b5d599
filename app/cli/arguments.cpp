// The only file that includes CLI11, which is slow to compile.

#include "arguments.h"

#include <CLI/CLI.hpp>
#include <iostream>

#include "support/error.h"

namespace weft::cli {
namespace {

/// Adds options to a command, under one heading of its help.
class Options {
 public:
  explicit Options(CLI::App* command, std::string heading = "Options")
      : command_(command), heading_(std::move(heading)) {}

  template <class T>
  CLI::Option* add(const std::string& name, const std::string& value, T& variable, const std::string& help) const {
    // A repeatable option takes one value each time, and so leaves the source alone.
    return command_->add_option(name, variable, help)->option_text(value)->group(heading_)->allow_extra_args(false);
  }
  void flag(const std::string& name, bool& variable, const std::string& help) const {
    command_->add_flag(name, variable, help)->group(heading_);
  }

 private:
  CLI::App* command_;
  std::string heading_;
};

void add_common_options(CLI::App* command, Arguments& to) {
  const Options what(command, "What to compile");
  what.add("--target", "TARGET", to.targets, "cpu, cuda, cuda:sm_80 or sim; by default, the GPU if there is one");
  what.add("--precision", "TYPE", to.precision, "fp32, tf32, fp16 or bf16; by default, the model's own types");
  what.add("--threads", "N", to.threads, "Threads on the CPU; by default, all")->check(CLI::Range(0, 4096));
  what.add("--dim", "NAME=SIZE", to.dimensions,
           "Bind a dimension: batch=8, batch=1..32, or batch=1..32@8 to tune at 8");
  what.add("--shapes", "SHAPES", to.shapes, "Shapes of inputs: ids:8x128,mask:8x128");
  what.add("--minShapes", "SHAPES", to.min_shapes, "The smallest shapes of a range, as in trtexec");
  what.add("--optShapes", "SHAPES", to.opt_shapes, "The shapes to tune at");
  what.add("--maxShapes", "SHAPES", to.max_shapes, "The largest shapes");
  what.add("--bind", "INPUT=VALUES", to.bindings,
           "Fix the values of an input that a shape depends on: flag=true, sizes=2,3, or axes=axes.npy");
  what.add("--start", "TENSOR,...", to.start, "Start the model at these tensors");
  what.add("--cut", "TENSOR,...", to.cut, "End the model at these tensors");
  what.add("--context", "N", to.context,
           "For a language model: keep a key-value cache of up to N tokens for each sequence")
      ->check(CLI::PositiveNumber);
  what.add("--sequences", "B", to.sequences, "For a language model: the most sequences in a batch; by default, 1");
  what.add("--entry", "NAME", to.entry,
           "For a language model: the graph to show, tune or time, such as step (the default) or prompt");
  what.add("--plugin", "PATH", to.plugins, "A Weft Script file, or a folder of them");
  what.add("--model", "FILE", to.model, "The project's ONNX file, if it has moved");
  what.flag("--part", to.part, "Ignore settings that name inputs or dimensions which this subgraph lacks");

  const Options decisions(command, "Decisions");
  decisions.add("--split", "TENSOR", to.split, "End a kernel at this tensor");
  decisions.add("--fuse", "TENSOR", to.fuse, "Fuse across this tensor, where that is legal");
  decisions.add("--keep-fp32", "NAME", to.keep_in_float32, "Keep a tensor or a kernel in float32");
  if (command->get_name() != "quantise") {
    decisions.add("--calibrate", "DATA", to.calibration,
                  "Keep in float32 the tensors that overflow or underflow float16 on these inputs");
  }
  decisions.add("--choose", "KIND=on|off[:TENSOR]", to.choices,
                "Turn an optimisation on or off, at one tensor or everywhere");
  decisions.add("--pin", "KERNEL=SCHEDULE", to.pins, "Fix a kernel's schedule");
  decisions.add("--forget", "NAME", to.forget, "Undo a project's decisions on a tensor or a kernel");
  decisions.flag("--repeats", to.repeats, "Apply the decisions on a tensor to each repeat of its layer");
  decisions.add("--save", "FILE.weftproj", to.save, "Save settings, decisions and measurements as a project");

  const Options where(command, "Where to work");
  where.add("--worker", "COMMAND", to.workers,
            "Compile and run on another machine: 'ssh gpu1'. Repeat it to tune in parallel");
  where.add("--cache", "DIR", to.cache, "The folder of tuning results and compiled kernels");
}

/// A command that takes a model or a project.
Options add_command(CLI::App& app, const std::string& name, const std::string& help, Arguments& to) {
  CLI::App* command = app.add_subcommand(name, help);
  command->add_option("SOURCE", to.source, "An ONNX model, or a .weftproj project")->required()->type_name("");
  Options options(command);
  options.flag("--json", to.json, "Print JSON");
  // The parser compares each new option with all the others, so only the command that is given gets these.
  command->preparse_callback([command, &to](size_t /*words_left*/) { add_common_options(command, to); });
  return options;
}

void add_check_options(const Options& options, Arguments& to) {
  options.add("--data", "PATH", to.data, "Inputs, and perhaps expected outputs; by default, seeded random inputs");
  options
      .add("--tolerance", "ERROR", to.tolerance,
           "The largest relative error that passes; the default depends on the precision")
      ->check(CLI::PositiveNumber);
  options.add("--reference", "NAME", to.reference, "onnxruntime or weft; by default, ONNX Runtime if it is installed")
      ->check(CLI::IsMember({"onnxruntime", "weft"}));
  options.add("--python", "PATH", to.python, "The interpreter, or virtual environment, that has ONNX Runtime");
}

void add_cache_command(CLI::App& app, Arguments& to) {
  CLI::App* cache =
      app.add_subcommand("cache", "List, prune, export or merge tuning results")->require_subcommand(0, 1);
  Options(cache).add("--cache", "DIR", to.cache, "The folder; by default, ~/.cache/weft");
  const auto action = [&](const std::string& name, const std::string& help) {
    return cache->add_subcommand(name, help)->fallthrough()->callback([&to, name] { to.action = name; });
  };
  action("list", "Show the results of each device, and the cache's size (the default)");
  Options(action("prune", "Remove the oldest results and files, down to the limit"))
      .add("--older-than", "AGE", to.age, "Also remove everything older than this: 12h, 30d");
  action("clear", "Remove all results, compiled kernels and weights");
  action("limit", "Set the size limit")->add_option("SIZE", to.operands, "500MB, 20GB")->required()->expected(1);
  action("export", "Write the results to a file")->add_option("FILE", to.operands)->required()->expected(1);
  action("merge", "Add the results of exported files")->add_option("FILE", to.operands)->required();
}

void add_quantise_command(CLI::App& app, Arguments& arguments) {
  const Options options =
      add_command(app, "quantise", "Make an int8, FP8 or int4 model, and measure its error", arguments);
  app.get_subcommand("quantise")->alias("quantize");
  Arguments::Quantise& to = arguments.quantise;
  options.add("--to", "FORMAT", to.format, "int8, fp8 or int4")->check(CLI::IsMember({"int8", "fp8", "int4"}));
  options.add("--calibrate", "DATA", arguments.calibration, "A folder or an archive of real inputs");
  options.add("-o,--output", "FILE.onnx", arguments.output, "The quantised model to write");
  options.add("--max-error", "ERROR", to.max_error, "Search for the fastest mix of layers within this relative error")
      ->check(CLI::PositiveNumber);
  options.flag("--survey", to.survey, "Show each layer's error and time, and the Pareto front of mixed precisions");
  options.add("--budget", "TIME", arguments.budget, "For those two: the time for measuring errors; by default, 10m");
  options.add("--keep-float", "LAYER", to.keep_float, "Leave this layer in floats");
  options.add("--ranges", "METHOD", to.ranges, "maximum, percentile or least-error (the default)")
      ->check(CLI::IsMember({"maximum", "percentile", "least-error"}));
  options
      .add("--percentile", "PERCENT", to.percentile,
           "The percentage of values that are not clipped; by default, 99.999")
      ->check(CLI::Range(50.0, 100.0));
  options.flag("--no-smoothing", to.no_smoothing, "Turn off SmoothQuant and AWQ scaling");
  options.add("--block", "N", to.block, "Weights for each scale in int4; by default, 32")
      ->check(CLI::IsMember({16, 32, 64, 128, 256}));
  options.add("--samples", "N", to.samples, "Use at most this many samples")->check(CLI::PositiveNumber);
}

void add_commands(CLI::App& app, Arguments& to) {
  const Options inspect =
      add_command(app, "inspect", "List inputs, outputs, operators, and all that is unsupported", to);
  CLI::Option* tensor = inspect.add("--tensor", "NAME", to.tensor, "Show what is in this weight or activation instead");
  inspect.add("--data", "PATH", to.data, "Inputs; by default, seeded random inputs");
  inspect.add("-o,--output", "FILE", to.output, "Write the tensor's values as .npy or .pb")->needs(tensor);

  const Options explain = add_command(app, "explain", "Show the fusion groups, and why each ends where it does", to);
  explain.add("--data", "PATH", to.data, "Compile for the shapes of these inputs");
  CLI::Option* kernel = explain.add("--kernel", "KERNEL", to.kernels, "Show this kernel instead");
  explain
      .add("--show", "WHAT", to.show,
           "What to show of the kernel: candidates (the default), script, ir, source, ptx or assembly")
      ->check(CLI::IsMember({"candidates", "script", "ir", "source", "ptx", "assembly", "sass"}))
      ->needs(kernel);
  explain.flag("--memory", to.memory, "Show what fills the memory instead");
  explain.add("--schedule", "SCHEDULE", to.schedule, "Show the kernel under this schedule, not the chosen one")
      ->needs(kernel);
  explain.add("--cubin,--binary", "FILE", to.binary, "Write its machine code")->needs(kernel);

  const Options run = add_command(app, "run", "Run the model on inputs from files", to);
  run.add("--inputs", "PATH", to.data, "A folder of input_N.pb or NAME.npy, or an .npz");
  run.add("--outputs", "DIR", to.output, "The folder for output_N.pb or output_N.npy")->required();
  run.add("--format", "FORMAT", to.format, "pb or npy; by default, as the inputs")->check(CLI::IsMember({"pb", "npy"}));

  const Options verify = add_command(app, "verify", "Compare the outputs with a reference", to);
  add_check_options(verify, to);
  verify.flag("--trace", to.trace, "Show the error after each kernel, and the first that diverges");

  const Options reduce =
      add_command(app, "reduce", "Shrink a model that fails verify to a few nodes that still fail", to);
  reduce.add("-o,--output", "DIR", to.output, "The folder for the model, its project and its inputs")->required();
  add_check_options(reduce, to);

  const Options tune =
      add_command(app, "tune", "Search for each kernel's fastest schedule, and try the model's choice points", to);
  tune.add("--budget", "TIME", to.budget,
           "How long to tune, such as 60s or 5m; by default, until more is unlikely to help");
  tune.flag("--schedules-only", to.schedules_only, "Leave the choice points as they are");
  tune.add("--data", "PATH", to.data,
           "Tune at the shapes of these inputs, and at the data-dependent sizes that they give");
  kernel = tune.add("--kernel", "KERNEL", to.kernels, "Tune only this kernel");
  tune.add("--schedule", "SCHEDULE", to.schedule, "Measure only this schedule of the kernel")->needs(kernel);

  const Options bench = add_command(app, "bench", "Time the model and each of its kernels", to);
  bench.add("--data", "PATH", to.data, "The inputs to time it on; by default, seeded random inputs");
  bench.flag("--baselines", to.baselines, "Compare with untuned, unfused, vendor libraries, roofline and ONNX Runtime");
  bench.add("--python", "PATH", to.python, "The interpreter, or virtual environment, that has ONNX Runtime");
  bench.add("--label", "TEXT", to.label, "The run's name in a saved project");
  bench.add("--against", "OTHER", to.other,
            "Time it alternately with another model or project, and say which is faster");
  bench.add("--timeline", "FILE.json", to.timeline, "Write one run's launches in Chrome's trace format");
  bench.add("--sweep", "NAME[=SIZES]", to.sweep, "Also time it at other sizes of a dimension: batch=1,2,8");

  const Options advise = add_command(app, "advise", "List what to try for a faster model, and try it", to);
  advise.flag("--try-all", to.try_all, "Try each finding in turn, and keep what is faster");
  advise.add("--try", "N", to.finding, "Try only the finding of this number")
      ->check(CLI::PositiveNumber)
      ->excludes("--try-all");
  advise.add("--budget", "TIME", to.budget, "How long each tuning search may take, such as 60s");
  add_check_options(advise, to);

  add_quantise_command(app, to);

  const Options library = add_command(app, "export", "Build a library, and check it", to);
  library.add("-o,--output", "DIR", to.output, "The folder to write")->required();
  library.add("--name", "NAME", to.name, "The library's name; by default, the model's");
  library.flag("--dry-run", to.dry_run, "Only show what would ship");
  library.flag("--triton", to.triton, "DIR is a model repository of Triton Inference Server: add a version to it");
  library.flag("--weights-only", to.weights_only, "Pack new weights for the library in DIR, and compile nothing");
  add_check_options(library, to);

  const Options generate = add_command(app, "generate", "Continue a text with a language model", to);
  generate.add("--prompt", "TEXT", to.prompt, "The text to continue")->required();
  generate.add("--max-new-tokens", "N", to.max_new_tokens, "By default, 256")->check(CLI::PositiveNumber);
  generate.add("--temperature", "T", to.temperature,
               "0 is greedy. This and the next three default to the model's configuration");
  generate.add("--top-k", "K", to.top_k, "Sample from the K likeliest tokens; 0 for all");
  generate.add("--top-p", "P", to.top_p, "Sample from the likeliest tokens that make up this probability");
  generate.add("--repetition-penalty", "X", to.repetition_penalty, "Above 1, it makes earlier tokens less likely");
  generate.add("--seed", "N", to.seed, "The seed for sampling; by default, 0");
  generate.add("--tokenizer", "FILE", to.tokenizer, "By default, the tokenizer.json beside the model");
  generate.add("--python", "PATH", to.python, "The interpreter, or virtual environment, that has tokenizers");

  const Options cached = add_command(app, "compile", "Find or build the model's library in the cache", to);
  cached.add("--budget", "TIME", to.budget, "Tune for at most this long before building it");
  cached.flag("--fit", to.fit, "Choose ranges that cover the shapes of --data and of earlier calls");
  cached.add("-o,--output", "DIR", to.output, "The folder for the library if the cache is read-only");
  add_check_options(cached, to);

  const Options report = add_command(app, "report", "Write all tables, as one HTML page or as CSV files", to);
  report.add("-o,--output", "PATH", to.output, "FILE.html, or a folder for CSV files")->required();

  CLI::App* compare = app.add_subcommand("compare", "Compare two saved runs, kernel by kernel");
  compare->add_option("PROJECT", to.source, "A project. If it is the only one, its last two runs are compared")
      ->required()
      ->type_name("");
  compare->add_option("OTHER", to.other, "A second project. The last run of each is compared")->type_name("");
  Options(compare).add("--run", "LABEL", to.runs, "A run to compare; give this twice");
  Options(compare).flag("--json", to.json, "Print JSON");

  const Options diff =
      add_command(app, "diff", "Match a model's graph with an earlier one's, and list what differs", to);
  diff.add("--against", "OTHER", to.other, "The earlier model or project")->required();

  CLI::App* check = app.add_subcommand("check", "Run a plugin's kernels against their definitions, without a GPU");
  check->add_option("PLUGIN", to.source, "A Weft Script file, or a folder of them")->required()->type_name("");
  Options(check)
      .add("--candidates", "N", to.candidates, "The most candidates to run on each sample problem; by default, 8")
      ->check(CLI::PositiveNumber);
  Options(check).add("--cache", "DIR", to.cache, "The folder of compiled kernels");
  Options(check).flag("--json", to.json, "Print JSON");

  app.add_subcommand("sample", "List the sample models, or print the path of one")
      ->add_option("NAME", to.name)
      ->type_name("");
  add_cache_command(app, to);
  const Options device(app.add_subcommand("device", "Show the device of this machine, or of each worker"));
  device.add("--worker", "COMMAND", to.workers, "Such as 'ssh gpu1'");
  device.add("--target", "TARGET", to.target, "cpu or cuda; by default, the GPU if there is one");
  device.add("--cache", "DIR", to.cache, "The folder of tuning results and compiled kernels");
  device.flag("--install", to.install, "Copy this Weft to an SSH host that lacks it");
}

void add_worker_command(CLI::App& app, Arguments& to) {
  Options(app.add_subcommand("worker", "Serve a front end on standard input and output"))
      .add("--gpu", "N", to.gpu, "The GPU to use")
      ->check(CLI::NonNegativeNumber);
}

}  // namespace

std::optional<Arguments> parse_arguments(int count, char** words) {
  Arguments arguments;
  CLI::App app("Weft turns an ONNX model into a fast native library, and shows every decision on the way.", "weft");
  app.set_version_flag("--version", "weft " WEFT_VERSION);
  app.get_formatter()->column_width(28);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.group("Commands")->require_subcommand(0, 1);
  // Each compiler and executor is a worker, and a job waits for them to start.
  if (count < 2 || std::string_view(words[1]) != "worker") add_commands(app, arguments);
  add_worker_command(app, arguments);
  app.footer("Try: weft tune \"$(weft sample convnet)\"\nRun 'weft COMMAND --help' for a command's options.");

  const auto chosen = [&] { return app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name(); };
  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    if (!std::cout.flush()) fail(ErrorKind::failed, "cannot write to standard output");
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (chosen().empty() && count > 1)
      fail(ErrorKind::invalid, "'{}' is not a command; 'weft --help' lists them", words[1]);
    fail(ErrorKind::invalid, "{}\n'weft {} --help' lists the options.", error.what(), chosen());
  }
  arguments.command = chosen();
  if (arguments.command.empty()) fail(ErrorKind::invalid, "a command is needed\n\n{}", app.help());
  if (!arguments.targets.empty()) arguments.target = arguments.targets.front();
  if (arguments.targets.size() > 1 && arguments.command != "export") {
    fail(ErrorKind::invalid, "only export takes more than one --target");
  }
  if (arguments.fit && arguments.data.empty()) fail(ErrorKind::invalid, "--fit needs --data");
  if (arguments.triton && arguments.weights_only) {
    fail(ErrorKind::invalid, "--triton adds a whole version, so it does not go with --weights-only");
  }
  return arguments;
}

}  // namespace weft::cli
