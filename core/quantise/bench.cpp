#include "quantise/bench.h"

#include <algorithm>

#include "quantise/layers.h"
#include "support/error.h"

namespace weft::quantise {
namespace {

/// The first output whose last axis holds the results of a layer with weights, as a classifier's scores do.
std::optional<size_t> find_classifier(const compiler::Import& import) {
  const Topology topology(import.model->onnx);
  const graph::Graph& graph = import.onnx.graph;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const graph::Tensor& output = graph[graph.outputs[i].tensor];
    if (!is_float(output.type) || output.shape.size() < 2) continue;
    std::optional<size_t> id = topology.producer(graph.outputs[i].name);
    while (topology.is(id, {"Softmax", "LogSoftmax", "Sigmoid", "Add", "Cast", "Identity", "Reshape", "Flatten",
                            "Squeeze", "GlobalAveragePool"})) {
      const std::vector<std::string>& inputs = topology.nodes()[*id].inputs;
      const bool is_sum = topology.is(id, {"Add"});
      if (is_sum && topology.depth(inputs[0]) > 0 && topology.depth(inputs[1]) > 0) break;
      id = topology.producer(inputs[is_sum && topology.depth(inputs[0]) == 0 ? 1 : 0]);
    }
    const bool scores = topology.is(id, {"MatMul", "Gemm"}) || (topology.is(id, {"Conv"}) && output.shape.size() == 2);
    if (scores && topology.depth(topology.nodes()[*id].inputs[1]) == 0 && output.shape.back().as_integer() > 1)
      return i;
  }
  return std::nullopt;
}

int64_t bytes_of(const compiler::ModelFile& model) {
  int64_t bytes = file_status(model.path).size;
  for (const std::string& file : model.onnx.data_files) bytes += file_status(file).size;
  return bytes;
}

ModelPtr open_whole_model(const Document& document) {
  if (!document.settings.start.empty()) {
    fail(ErrorKind::unsupported,
         "samples are inputs of the whole model, so one that starts at '{}' cannot be quantised",
         document.settings.start[0]);
  }
  return compiler::open_model(document.model);
}

}  // namespace

Bench::Bench(Session& session, const Document& document, const Options& options, const Progress& progress)
    : session_(session),
      progress_(progress),
      document_(document),
      model_(open_whole_model(document)),
      samples_(model_->onnx, options.data, options.most_samples, progress),
      first_(samples_.first()),
      float_import_(compiler::import_model(model_, samples_.covering(document.settings), first_)) {
  onnx::require_supported(float_import_->onnx);
  const tuner::TargetOption option = session.target_for(document, progress);
  obstacle_ = option.target.backend == Backend::sim ? "the simulator measures no times" : option.obstacle;
  target_ = obstacle_.empty() ? option.target : session.target_for({.settings = {.target = "cpu"}}, progress).target;
}

void Bench::watch(const std::vector<std::string>& tensors) {
  watched_ = tensors;
  observer_ = nullptr;
}

std::vector<graph::Array> Bench::run_in_float32(const Tensors& inputs) {
  std::vector<std::string> wanted = watched_;
  for (const graph::Port& port : float_import_->onnx.graph.outputs) wanted.push_back(port.name);
  if (!observer_) {
    compiler::Settings settings = samples_.covering(document_.settings);
    const std::set<std::string> distinct(wanted.begin(), wanted.end());
    settings.cut = observed_ = {distinct.begin(), distinct.end()};
    settings.precision = passes::Precision::fp32;
    const Target cpu = session_.target_for({.settings = {.target = "cpu"}}, progress_).target;
    const compiler::CompilationPtr compilation =
        compiler::compile(compiler::import_model(model_, settings, first_), settings, {}, cpu, progress_);
    observer_ = measure::observer_for(session_, compilation->graph, compilation->registry, progress_);
  }
  const std::vector<graph::Array> outputs = observer_(inputs);
  std::vector<graph::Array> values;
  values.reserve(wanted.size());
  for (const std::string& name : wanted)
    values.push_back(outputs[std::ranges::lower_bound(observed_, name) - observed_.begin()]);
  return values;
}

void Bench::observe(const std::string& stage, const std::function<void(const std::vector<graph::Array>&)>& see) {
  double done = 0;
  samples_.read(samples_.calibration(), [&](int64_t /*sample*/, const Tensors& inputs) {
    progress_.report(stage, done++ / static_cast<double>(samples_.calibration().size()));
    see(run_in_float32(inputs));
  });
}

ModelPtr Bench::make(const std::shared_ptr<const Quantisation>& decisions, bool switches, Rewritten* rewritten) const {
  compiler::Settings settings = samples_.covering(document_.settings);
  settings.quantisation = decisions;
  return quantised(model_, settings, progress_, {.switches = switches}, rewritten);
}

measure::Contender Bench::compile(const ModelPtr& model, compiler::Settings settings, const Target& target) {
  Document document = document_;
  document.settings = std::move(settings);
  const compiler::ImportPtr import =
      compiler::import_model(model, document.settings, document.settings.context > 0 ? Tensors() : first_);
  const compiler::CompilationPtr compilation = tuner::compile(import, document, target, progress_);
  document.results = session_.recall(*compilation, document, progress_);
  return {compilation, std::move(document)};
}

measure::Runner Bench::runner_for(const ModelPtr& model) {
  const measure::Contender built = compile(model, samples_.covering(document_.settings), target_);
  return measure::runner_for(session_, *built.compilation, built.document, progress_);
}

std::string Bench::reference_path(int64_t sample, size_t output) const {
  return references_ / fmt::format("{}_{}.pb", sample, output);
}

ErrorMeter Bench::error_of(const measure::Runner& runner, const std::vector<int64_t>& samples) {
  const size_t count = float_import_->onnx.graph.outputs.size();
  // First all the references, so that the worker changes models once.
  std::vector<int64_t> missing;
  std::ranges::copy_if(samples, std::back_inserter(missing),
                       [&](int64_t sample) { return !remembered_.contains(sample); });
  samples_.read(missing, [&](int64_t sample, const Tensors& inputs) {
    const std::vector<graph::Array> values = run_in_float32(inputs);
    for (size_t i = 0; i < count; ++i) onnx::write_tensor(reference_path(sample, i), {"", values[watched_.size() + i]});
    remembered_.insert(sample);
  });
  ErrorMeter meter(find_classifier(*float_import_));
  samples_.read(samples, [&](int64_t sample, const Tensors& inputs) {
    std::vector<graph::Array> reference(count);
    for (size_t i = 0; i < count; ++i) reference[i] = onnx::read_tensor(reference_path(sample, i)).values;
    meter.add(runner(inputs), reference);
  });
  return meter;
}

measure::Contender Bench::contender_for(const ModelPtr& model) { return compile(model, document_.settings, target_); }

const measure::Contender& Bench::float_contender() {
  if (!float_contender_) float_contender_ = contender_for(model_);
  return *float_contender_;
}

tuner::Run Bench::time(const measure::Contender& contender) {
  return measure::bench(session_, *contender.compilation, contender.document, progress_);
}

tuner::Comparison Bench::compare_with_floats(const measure::Contender& contender) {
  return measure::compare(session_, contender, float_contender(), {}, measure::ComparisonOptions().seconds, progress_);
}

Assessment Bench::assess(const ModelPtr& model) {
  const bool held_out = !samples_.held_out().empty();
  const std::vector<int64_t>& samples = held_out ? samples_.held_out() : samples_.calibration();
  const measure::Runner runner = runner_for(model);
  progress_.report("Measuring the error");
  const ErrorMeter meter = error_of(runner, samples);
  return {.error = meter.error(),
          .agreement = meter.agreement(),
          .samples = std::ssize(samples),
          .held_out = held_out,
          .bytes = bytes_of(*model),
          .float_bytes = bytes_of(*model_)};
}

void Bench::add_speed(const ModelPtr& model, Assessment& assessment) {
  if (!obstacle_.empty()) return;
  const measure::Contender contender = contender_for(model);
  assessment.comparison = compare_with_floats(contender);
  assessment.timed_at =
      fmt::format("{} ({}{})", tuner::device_label(target_), describe(*contender.compilation),
                  measure::unequally_tuned(contender, float_contender()) ? "; only one side is tuned" : "");
}

}  // namespace weft::quantise
