#pragma once

#include "measure/runner.h"
#include "quantise/error.h"
#include "quantise/quantise.h"
#include "quantise/samples.h"
#include "quantise/yardstick.h"
#include "support/countdown.h"
#include "support/file.h"

namespace weft::quantise {

/// The test bench: a float model with its samples, on which quantised forms of it are run and timed. Private to this
/// layer. All kernels run in the worker.
class Bench {
 public:
  Bench(Session& session, const Document& document, const Options& options, const Progress& progress);

  const ModelPtr& model() const { return model_; }
  const Samples& samples() const { return samples_; }
  const Progress& progress() const { return progress_; }
  /// At the range of the samples' shapes.
  const compiler::Import& float_import() const { return *float_import_; }
  /// Why nothing can be timed; empty if it can.
  const std::string& obstacle() const { return obstacle_; }
  const Yardstick& yardstick() const { return yardstick_; }

  /// Names the tensors for `observe`.
  void watch(const std::vector<std::string>& tensors);
  /// Runs the model in float32 on each calibration sample, and shows each watched tensor with its number. Several
  /// threads call `see`, each with another tensor.
  void observe(const std::string& stage, const std::function<void(size_t, const graph::Array&)>& see);

  /// A quantised form of the model; for null, the model itself.
  ModelPtr make(const std::shared_ptr<const Quantisation>& decisions, bool switches = false,
                Rewritten* rewritten = nullptr) const;
  /// For the samples' shapes, in the document's precision, and on its target unless that has an obstacle. It returns
  /// the yardstick's tensors.
  measure::Runner runner_for(const ModelPtr& model);
  /// Its error from the model in float32. Each sample is a step of `countdown`.
  ErrorMeter error_of(const measure::Runner& runner, const std::vector<int64_t>& samples, Countdown& countdown);

  /// For timing: at the document's shapes, or else the first sample's.
  measure::Contender contender_for(const ModelPtr& model);
  const measure::Contender& float_contender();
  tuner::Run time(const measure::Contender& contender);

  /// With its `comparison` left to `add_speed`.
  Assessment assess(const ModelPtr& model);
  /// A model is compared with the float one only once.
  void add_speed(const ModelPtr& model, Assessment& assessment);

 private:
  /// The float model, cut so that it returns some of its tensors.
  struct Observer {
    std::vector<std::string> watched;
    std::vector<std::string> outputs;  ///< Sorted. The last observer's include the yardstick's tensors.
    measure::Runner runner;
  };

  std::vector<graph::Array> run_in_float32(Observer& observer, const Tensors& inputs,
                                           const std::vector<std::string>& wanted);
  std::string reference_path(int64_t sample, size_t output) const;
  measure::Contender compile(const ModelPtr& model, compiler::Settings settings, const Target& target);
  /// The first sample if the model's work depends on its values, and it has the shapes that are timed; else none.
  Tensors inputs_to_time();

  Session& session_;
  const Progress& progress_;
  Document document_;
  ModelPtr model_;
  Samples samples_;
  Tensors first_;
  compiler::ImportPtr float_import_;
  Yardstick yardstick_;
  Target target_;
  std::string obstacle_;

  int64_t observed_bytes_;
  std::vector<Observer> observers_;
  TemporaryFolder references_;  ///< The float32 outputs, which may be too large for memory.
  std::set<int64_t> remembered_;
  std::optional<measure::Contender> float_contender_;
  ModelPtr compared_;
  Assessment speed_;  ///< Of that model.
};

}  // namespace weft::quantise
