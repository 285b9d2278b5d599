#include "quantise/bench.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "ir/shape.h"
#include "quantise/layers.h"
#include "support/error.h"
#include "support/parallel.h"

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
      float_import_(compiler::import_model(model_, samples_.covering(document.settings), first_)),
      observed_bytes_(options.observed_bytes),
      observers_(1) {
  onnx::require_supported(float_import_->onnx);
  yardstick_ = find_yardstick(Topology(model_->onnx), float_import_->onnx);
  const tuner::TargetOption option = session.target_for(document, progress);
  obstacle_ = option.target.backend == Backend::sim ? "the simulator measures no times" : option.obstacle;
  target_ = obstacle_.empty() ? option.target : session.target_for({.settings = {.target = "cpu"}}, progress).target;
}

void Bench::watch(const std::vector<std::string>& tensors) {
  observers_ = {Observer()};
  int64_t bytes = 0;
  for (const std::string& tensor : tensors) {
    const onnx::TensorInfo& info = float_import_->onnx.tensors.at(tensor);
    const int64_t own = ir::value_of(ir::element_count(info.shape)) * size_of(info.type);
    if (bytes > 0 && bytes + own > observed_bytes_) {
      observers_.emplace_back();
      bytes = 0;
    }
    observers_.back().watched.push_back(tensor);
    bytes += own;
  }
}

std::vector<graph::Array> Bench::run_in_float32(Observer& observer, const Tensors& inputs,
                                                const std::vector<std::string>& wanted) {
  if (!observer.runner) {
    std::set<std::string> distinct(observer.watched.begin(), observer.watched.end());
    if (&observer == &observers_.back()) distinct.insert(yardstick_.tensors.begin(), yardstick_.tensors.end());
    compiler::Settings settings = samples_.covering(document_.settings);
    settings.cut = observer.outputs = {distinct.begin(), distinct.end()};
    settings.precision = passes::Precision::fp32;
    const Target cpu = session_.target_for({.settings = {.target = "cpu"}}, progress_).target;
    const compiler::CompilationPtr compilation =
        compiler::compile(compiler::import_model(model_, settings, first_), settings, {}, cpu, progress_);
    observer.runner = measure::observer_for(session_, compilation->graph, compilation->registry, progress_);
  }
  const std::vector<graph::Array> outputs = observer.runner(inputs);
  std::vector<graph::Array> values;
  values.reserve(wanted.size());
  for (const std::string& name : wanted)
    values.push_back(outputs[std::ranges::lower_bound(observer.outputs, name) - observer.outputs.begin()]);
  return values;
}

void Bench::observe(const std::string& stage, const std::function<void(size_t, const graph::Array&)>& see) {
  Countdown countdown(progress_, stage, std::ssize(samples_.calibration()) * std::ssize(observers_));
  size_t first = 0;
  for (Observer& observer : observers_) {
    samples_.read(samples_.calibration(), [&](int64_t /*sample*/, const Tensors& inputs) {
      countdown.step();
      const std::vector<graph::Array> values = run_in_float32(observer, inputs, observer.watched);
      parallel_for(std::ssize(values), [&](int64_t i) { see(first + i, values[i]); });
    });
    first += observer.watched.size();
  }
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
  compiler::Settings settings = samples_.covering(document_.settings);
  if (!yardstick_.selection.empty()) settings.cut = yardstick_.tensors;
  const measure::Contender built = compile(model, settings, target_);
  return measure::runner_for(session_, *built.compilation, built.document, progress_);
}

std::string Bench::reference_path(int64_t sample, size_t output) const {
  return references_ / fmt::format("{}_{}.pb", sample, output);
}

ErrorMeter Bench::error_of(const measure::Runner& runner, const std::vector<int64_t>& samples, Countdown& countdown) {
  const size_t count = yardstick_.tensors.size();
  // First all the references, so that the worker changes models once.
  std::vector<int64_t> missing;
  std::ranges::copy_if(samples, std::back_inserter(missing),
                       [&](int64_t sample) { return !remembered_.contains(sample); });
  Countdown references(progress_, "Running the model in float32", std::ssize(missing));
  samples_.read(missing, [&](int64_t sample, const Tensors& inputs) {
    references.step();
    const std::vector<graph::Array> values = run_in_float32(observers_.back(), inputs, yardstick_.tensors);
    for (size_t i = 0; i < count; ++i) onnx::write_tensor(reference_path(sample, i), {"", values[i]});
    remembered_.insert(sample);
  });
  ErrorMeter meter(yardstick_.selection.empty() ? find_classifier(*float_import_) : std::nullopt, yardstick_.row_axes);
  samples_.read(samples, [&](int64_t sample, const Tensors& inputs) {
    std::vector<graph::Array> reference(count);
    for (size_t i = 0; i < count; ++i) reference[i] = onnx::read_tensor(reference_path(sample, i)).values;
    countdown.step();
    meter.add(runner(inputs), reference);
  });
  return meter;
}

measure::Contender Bench::contender_for(const ModelPtr& model) { return compile(model, document_.settings, target_); }

const measure::Contender& Bench::float_contender() {
  if (!float_contender_) float_contender_ = contender_for(model_);
  return *float_contender_;
}

Tensors Bench::inputs_to_time() {
  const graph::Graph& graph = float_contender().compilation->graph;
  const auto is_given = [&](const graph::Port& port) {
    const auto given = first_.find(port.name);
    return given != first_.end() && given->second.shape() == ir::values_of(graph[port.tensor].shape);
  };
  return !graph.controls.empty() && std::ranges::all_of(graph.inputs, is_given) ? first_ : Tensors();
}

tuner::Run Bench::time(const measure::Contender& contender) {
  return measure::bench(session_, *contender.compilation, contender.document, progress_, inputs_to_time());
}

Assessment Bench::assess(const ModelPtr& model) {
  const bool held_out = !samples_.held_out().empty();
  const std::vector<int64_t>& samples = held_out ? samples_.held_out() : samples_.calibration();
  const measure::Runner runner = runner_for(model);
  Countdown countdown(progress_, "Measuring the error", std::ssize(samples));
  const ErrorMeter meter = error_of(runner, samples, countdown);
  return {.error = meter.error(),
          .measured_on = yardstick_.selection.empty() ? std::vector<std::string>() : yardstick_.tensors,
          .agreement = meter.agreement(),
          .samples = std::ssize(samples),
          .held_out = held_out,
          .bytes = bytes_of(*model),
          .float_bytes = bytes_of(*model_)};
}

void Bench::add_speed(const ModelPtr& model, Assessment& assessment) {
  if (!obstacle_.empty()) return;
  if (compared_ != model) {
    const measure::Contender contender = contender_for(model);
    speed_.comparison = measure::compare(session_, contender, float_contender(), inputs_to_time(),
                                         measure::ComparisonOptions().seconds, progress_);
    speed_.timed_at =
        fmt::format("{} ({}{})", tuner::device_label(target_), describe(*contender.compilation),
                    measure::unequally_tuned(contender, float_contender()) ? "; only one side is tuned" : "");
    compared_ = model;
  }
  assessment.comparison = speed_.comparison;
  assessment.timed_at = speed_.timed_at;
}

}  // namespace weft::quantise
