#include "quantise/quantise.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "quantise/calibrate.h"
#include "quantise/search.h"
#include "support/units.h"

namespace weft::quantise {
namespace {

/// Each layer costs a run of the model for each of these, and each mix a run for each of those.
constexpr int64_t samples_per_layer = 3;
constexpr int64_t samples_per_mix = 12;
/// Each time that the held-out samples refuse a mix, the search aims lower.
constexpr int most_rounds = 6;

std::string error_text(double error) { return fmt::format("{:.3g}", error); }

LayerSet all_layers(const Outcome& outcome) {
  LayerSet layers;
  for (const LayerReport& layer : outcome.layers) layers.insert(layer.tensor);
  return layers;
}

/// Runs any mix of the calibrated layers with one build.
class Switchboard {
 public:
  Switchboard(Bench& bench, const Outcome& outcome)
      : model_(bench.make(select(outcome.calibrated, all_layers(outcome)), true, &rewritten_)),
        runner_(bench.runner_for(model_)) {}

  measure::Runner runner_for(const LayerSet& layers) const {
    return [this, layers](Tensors inputs) {
      for (const auto& [layer, input] : rewritten_.switch_of_layer) {
        inputs[input] = graph::Array::of(DType::boolean, {}, {layers.contains(layer) ? 1.0 : 0.0});
      }
      return runner_(inputs);
    };
  }

 private:
  Rewritten rewritten_;
  ModelPtr model_;
  measure::Runner runner_;
};

/// Against the same build with no layer quantised, so that the error of float16 counts toward none of them.
void measure_layer_errors(Bench& bench, const Switchboard& board, std::vector<LayerReport>& layers) {
  std::vector<ErrorMeter> meters(layers.size());
  const std::vector<int64_t> samples = spread(bench.samples().calibration(), samples_per_layer);
  double done = 0;
  bench.samples().read(samples, [&](int64_t /*sample*/, const Tensors& inputs) {
    const std::vector<graph::Array> reference = board.runner_for({})(inputs);
    for (size_t i = 0; i < layers.size(); ++i) {
      bench.progress().report("Measuring each layer's error",
                              done++ / static_cast<double>(samples.size() * layers.size()));
      meters[i].add(board.runner_for({layers[i].tensor})(inputs), reference);
    }
  });
  for (size_t i = 0; i < layers.size(); ++i) layers[i].error = meters[i].error();
}

/// Returns the float model's latency.
std::optional<double> measure_layer_times(Bench& bench, Outcome& outcome) {
  if (!bench.obstacle().empty()) return std::nullopt;
  Rewritten rewritten;
  const measure::Contender all =
      bench.contender_for(bench.make(select(outcome.calibrated, all_layers(outcome)), false, &rewritten));
  const tuner::Run floats = bench.time(bench.float_contender());
  const tuner::Run run = bench.time(all);
  attribute_time(floats, run, bench.compare_with_floats(all).ratio, rewritten.layer_of_node, outcome.layers);
  return floats.median_us;
}

std::string explain_failure(Search& search, const Outcome& outcome, const Options& options) {
  const std::string start = fmt::format("No mix stays within an error of {}: ", error_text(options.max_error));
  if (const double floor = search.error_of({}); floor > options.max_error) {
    return start + fmt::format("with no layer quantised, the chosen precision already has {}.", error_text(floor));
  }
  const LayerReport& mildest = *std::ranges::min_element(outcome.layers, {}, &LayerReport::error);
  const double alone = search.error_of({mildest.tensor});
  return start +
         fmt::format("the layer that suffers least from {}, '{}', gives {} alone{}. All of them give {}.",
                     name_of(options.format), mildest.nodes[0], error_text(alone),
                     alone > options.max_error ? "" : ", but the held-out samples refused every mix that was tried",
                     error_text(search.error_of(all_layers(outcome))));
}

/// Sets the outcome's `chosen` and `assessment` to a mix that meets the limit on the held-out samples too, and returns
/// its model; or null.
ModelPtr meet_limit(Bench& bench, Search& search, double limit, Outcome& outcome) {
  double aim = limit;
  for (int round = 0; round < most_rounds; ++round) {
    bench.progress().report("Searching for a mix");
    const LayerSet layers = search.within(aim);
    if (layers.empty()) break;
    const std::shared_ptr<const Quantisation> decisions = select(outcome.calibrated, layers);
    ModelPtr model = bench.make(decisions);
    const Assessment assessment = bench.assess(model);
    if (assessment.error <= limit) {
      outcome.chosen = decisions;
      outcome.assessment = assessment;
      return model;
    }
    aim = search.error_of(layers) * std::max(limit / assessment.error, 0.25) * std::pow(0.95, round + 1);
  }
  return nullptr;
}

}  // namespace

Outcome quantise(Session& session, const Document& document, const Options& options, const Progress& progress) {
  Bench bench(session, document, options, progress);
  Outcome outcome{.calibration_samples = std::ssize(bench.samples().calibration()), .notes = bench.samples().notes()};
  calibrate(bench, options, outcome);
  if (!bench.obstacle().empty()) {
    outcome.notes.push_back(fmt::format("Nothing is timed, and errors are measured on the CPU: {}.", bench.obstacle()));
  }

  ModelPtr model;
  if (options.survey || options.max_error > 0) {
    const std::optional<double> float_us = measure_layer_times(bench, outcome);
    const Switchboard board(bench, outcome);
    measure_layer_errors(bench, board, outcome.layers);
    const std::vector<int64_t> samples = spread(bench.samples().calibration(), samples_per_mix);
    Search search(outcome.layers, float_us,
                  [&](const LayerSet& layers) { return bench.error_of(board.runner_for(layers), samples).error(); });
    progress.report("Measuring the front");
    if (options.survey) outcome.front = search.front();
    if (options.max_error > 0) {
      model = meet_limit(bench, search, options.max_error, outcome);
      if (!model) {
        outcome.verdict = explain_failure(search, outcome, options);
        return outcome;
      }
      if (!search.saves_time())
        outcome.notes.emplace_back("No layer was measured to be faster, so the mix is the smallest within the limit.");
    }
  }
  if (!model) {
    outcome.chosen = select(outcome.calibrated, all_layers(outcome));
    model = bench.make(outcome.chosen);
    outcome.assessment = bench.assess(model);
  }
  bench.add_speed(model, *outcome.assessment);
  outcome.verdict = fmt::format("{} of {} layers are in {}. {}", outcome.chosen->layers.size(), outcome.layers.size(),
                                name_of(options.format), describe(*outcome.assessment));
  return outcome;
}

Assessment assess(Session& session, const Document& document, const Options& options, const Progress& progress) {
  Bench bench(session, document, options, progress);
  const ModelPtr model = bench.make(document.settings.quantisation);
  Assessment assessment = bench.assess(model);
  bench.add_speed(model, assessment);
  return assessment;
}

std::shared_ptr<const Quantisation> select(const Quantisation& calibrated, const std::set<std::string>& layers) {
  if (layers.empty()) return nullptr;
  Quantisation some = calibrated;
  std::erase_if(some.layers, [&](const auto& entry) { return !layers.contains(entry.first); });
  return std::make_shared<const Quantisation>(std::move(some));
}

std::string describe(const Assessment& assessment) {
  const auto size = [](int64_t bytes) { return format_value(static_cast<double>(bytes), Unit::bytes); };
  std::string text = fmt::format("The error is {} on ", error_text(assessment.error));
  text += !assessment.held_out
              ? "the only sample, which also calibrated it, so expect more on others"
              : fmt::format("{} held-out sample{}", assessment.samples, assessment.samples == 1 ? "" : "s");
  if (assessment.agreement) text += fmt::format(", and {:.1f}% of the top answers agree", *assessment.agreement * 100);
  text +=
      fmt::format(". The model takes {}, against {} in floats.", size(assessment.bytes), size(assessment.float_bytes));
  if (!assessment.comparison) return text;
  text += fmt::format(" On {}, it is {}.", assessment.timed_at, describe(*assessment.comparison));
  if (assessment.comparison->verdict() == tuner::Verdict::faster) return text;
  return text + (assessment.bytes < assessment.float_bytes ? " So nothing is gained in time, only in size."
                                                           : " So nothing is gained.");
}

}  // namespace weft::quantise
