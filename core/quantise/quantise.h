#pragma once

#include "measure/comparison.h"
#include "quantise/rewrite.h"

// Making a quantised model: calibration, the search for a mix of layers, and what it costs in error.
// docs/quantising.md gives the methods.

namespace weft::quantise {

using compiler::CodeFormat;
using tuner::Document;
using tuner::Session;

/// How an activation's clipping limit is chosen.
enum class RangeMethod : uint8_t { maximum, percentile, least_error };

struct Options {
  CodeFormat format = CodeFormat::int8;
  std::string data;          ///< A folder or an archive of samples.
  int64_t most_samples = 0;  ///< 0 takes all.
  RangeMethod ranges = RangeMethod::least_error;
  double percentile = 99.999;
  bool smooth = true;                ///< Smoothing for int8, and activation-aware scales for int4.
  int64_t block = 32;                ///< For int4.
  std::set<std::string> keep_float;  ///< Layers, each by its tensor or by one of its nodes.
  double max_error = 0;              ///< If not 0, the fastest mix within it is searched for.
  bool survey = false;               ///< Measures each layer and the front, even without `max_error`.
  /// About how long to spend on the errors of layers and of mixes. A slow model gets fewer samples for each, and then
  /// has its layers measured in groups. 0 sets no limit.
  double budget_seconds = 600;
  /// The most activations that one run returns for calibration. A model that has more is run once for each part of
  /// them.
  int64_t observed_bytes = int64_t{1} << 30;
};

struct LayerReport {
  std::string tensor;  ///< Its key in `Quantisation::layers`.
  std::vector<std::string> nodes;
  std::string kind;  ///< "matmul", "convolution" or "table".
  int64_t weights = 0;
  /// Of the activation after smoothing, in equal bins from `least` to `greatest`. A table has none.
  std::vector<double> histogram;
  double least = 0;
  double greatest = 0;
  std::optional<double> error;     ///< Of the outputs, with this layer alone quantised.
  bool estimated = false;          ///< Whether `error` is only its share of the error of a group of layers.
  std::optional<double> saved_us;  ///< Its kernels' time in floats, less their time when quantised.
};

/// A point of the front: a set of layers to quantise.
struct Mix {
  std::set<std::string> layers;
  double error = 0;                    ///< Measured, on some of the calibration samples.
  std::optional<double> estimated_us;  ///< The float model's latency, less what each layer saves.
};

/// A quantised model against the float one.
struct Assessment {
  /// ‖output − reference‖ / ‖reference‖ over all the samples, with the model in float32 as the reference. It is that of
  /// the worst output.
  double error = 0;
  /// If the outputs are selected rows, as a detector's are: the tensors before that, on which `error` was measured.
  std::vector<std::string> measured_on;
  std::optional<double> agreement;  ///< For a classifier: the share of top answers that are the reference's.
  int64_t samples = 0;
  bool held_out = false;                        ///< False if the only sample also calibrated it.
  std::optional<tuner::Comparison> comparison;  ///< Of its time with the float model's, if the target can run here.
  std::string timed_at;                         ///< The device and the shapes.
  int64_t bytes = 0;                            ///< Of its files.
  int64_t float_bytes = 0;
};

struct Outcome {
  Quantisation calibrated;  ///< With every layer.
  int64_t calibration_samples = 0;
  std::vector<LayerReport> layers;
  std::vector<Mix> front;  ///< From no layer to all, in the order of least error for the time saved.
  std::shared_ptr<const Quantisation> chosen;  ///< For `Settings::quantisation`; null if no mix meets `max_error`.
  std::optional<Assessment> assessment;        ///< Of `chosen`.
  std::string verdict;                         ///< Sentences for people, on what was gained or why nothing was.
  std::vector<std::string> notes;
};

/// Starts from the document's float model, whatever quantisation it has. Its precision is that of the layers that stay
/// in floats, and times are on its target, at its shapes or else at the first sample's.
Outcome quantise(Session& session, const Document& document, const Options& options, const Progress& progress = {});

/// Measures the document's own quantisation, on the samples that `quantise` holds out under the same options.
Assessment assess(Session& session, const Document& document, const Options& options, const Progress& progress = {});

/// The decisions for some of the calibrated layers; null for none.
std::shared_ptr<const Quantisation> select(const Quantisation& calibrated, const std::set<std::string>& layers);

/// Its error, size and speed, as sentences.
std::string describe(const Assessment& assessment);

}  // namespace weft::quantise
