#pragma once

#include "measure/runner.h"
#include "quantise/error.h"
#include "quantise/quantise.h"
#include "quantise/samples.h"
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

  /// Names the tensors for `observe`.
  void watch(const std::vector<std::string>& tensors);
  /// Runs the model in float32 on each calibration sample, and shows the watched tensors.
  void observe(const std::string& stage, const std::function<void(const std::vector<graph::Array>&)>& see);

  /// A quantised form of the model; for null, the model itself.
  ModelPtr make(const std::shared_ptr<const Quantisation>& decisions, bool switches = false,
                Rewritten* rewritten = nullptr) const;
  /// For the samples' shapes, in the document's precision, and on its target unless that has an obstacle.
  measure::Runner runner_for(const ModelPtr& model);
  /// Its error from the model in float32.
  ErrorMeter error_of(const measure::Runner& runner, const std::vector<int64_t>& samples);

  /// For timing: at the document's shapes, or else the first sample's.
  measure::Contender contender_for(const ModelPtr& model);
  const measure::Contender& float_contender();
  tuner::Run time(const measure::Contender& contender);
  tuner::Comparison compare_with_floats(const measure::Contender& contender);

  /// With `Assessment::comparison` left to `add_speed`.
  Assessment assess(const ModelPtr& model);
  void add_speed(const ModelPtr& model, Assessment& assessment);

 private:
  /// The watched tensors, and then the outputs.
  std::vector<graph::Array> run_in_float32(const Tensors& inputs);
  std::string reference_path(int64_t sample, size_t output) const;
  measure::Contender compile(const ModelPtr& model, compiler::Settings settings, const Target& target);

  Session& session_;
  const Progress& progress_;
  Document document_;
  ModelPtr model_;
  Samples samples_;
  Tensors first_;
  compiler::ImportPtr float_import_;
  Target target_;
  std::string obstacle_;

  std::vector<std::string> watched_;
  std::vector<std::string> observed_;  ///< The observer's outputs.
  measure::Runner observer_;
  TemporaryFolder references_;  ///< The float32 outputs, which may be too large for memory.
  std::set<int64_t> remembered_;
  std::optional<measure::Contender> float_contender_;
};

}  // namespace weft::quantise
