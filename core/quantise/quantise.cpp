#include "quantise/quantise.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "quantise/calibrate.h"
#include "quantise/search.h"
#include "support/units.h"

namespace weft::quantise {
namespace {

/// Each layer costs a run of the model for each of these, and each mix a run for each of those.
constexpr int64_t samples_per_layer = 3;
constexpr int64_t samples_per_mix = 12;
constexpr int64_t fewest_groups = 8;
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

/// About how many mixes will be measured.
int64_t mixes_for(const Options& options) {
  constexpr int64_t of_a_search = 16;
  return (options.survey ? int64_t{Search::front_steps} + 2 : 0) + (options.max_error > 0 ? of_a_search : 0);
}

/// How many runs of the model the budget affords.
struct Effort {
  int64_t layer_samples = samples_per_layer;
  int64_t groups = 0;  ///< Of layers, each of which is measured on those samples.
  int64_t mix_samples = samples_per_mix;
};

Effort effort_for(Bench& bench, const Switchboard& board, const Options& options, int64_t layers) {
  if (options.budget_seconds == 0) return {.groups = layers};
  const Tensors inputs = bench.samples().first();
  board.runner_for({})(inputs);  // This one compiles and loads.
  const Stopwatch watch;
  board.runner_for({})(inputs);
  const double runs = options.budget_seconds / std::max(watch.seconds(), 1e-6);
  const auto within = [](double count, int64_t least, int64_t most) {
    return static_cast<int64_t>(std::clamp(count, static_cast<double>(least), static_cast<double>(most)));
  };
  const int64_t mixes = mixes_for(options);
  Effort effort{.mix_samples = within(runs / 3 / static_cast<double>(mixes), 1, samples_per_mix)};
  const double left = runs - static_cast<double>(mixes * effort.mix_samples);
  effort.layer_samples = within(left / static_cast<double>(layers + 1), 1, samples_per_layer);
  effort.groups = within(left, std::min(fewest_groups, layers), layers);
  return effort;
}

/// Against the same build with no layer quantised, so that the error of float16 counts toward none of them.
void measure_layer_errors(Bench& bench, const Switchboard& board, const Effort& effort, Outcome& outcome) {
  const std::vector<int64_t> numbers = spread(bench.samples().calibration(), effort.layer_samples);
  Countdown countdown(bench.progress(), "Measuring each layer's error", std::ssize(numbers) * (effort.groups + 1));
  std::vector<std::pair<Tensors, std::vector<graph::Array>>> samples;
  bench.samples().read(numbers, [&](int64_t /*sample*/, const Tensors& inputs) {
    countdown.step();
    samples.emplace_back(inputs, board.runner_for({})(inputs));
  });
  measure_errors(outcome.layers, effort.groups, [&](const LayerSet& layers) {
    ErrorMeter meter(std::nullopt, bench.yardstick().row_axes);
    for (const auto& [inputs, reference] : samples) {
      countdown.step();
      meter.add(board.runner_for(layers)(inputs), reference);
    }
    return meter.error();
  });
  if (const auto estimated = std::ranges::count_if(outcome.layers, &LayerReport::estimated); estimated > 0) {
    outcome.notes.push_back(
        fmt::format("For lack of time, {} of {} layers were measured in groups, so their own errors are estimates.",
                    estimated, outcome.layers.size()));
  }
}

/// Returns the float model's latency. `all` has every layer quantised.
double measure_layer_times(Bench& bench, const ModelPtr& all, const Rewritten& rewritten, Outcome& outcome) {
  const tuner::Run floats = bench.time(bench.float_contender());
  const tuner::Run run = bench.time(bench.contender_for(all));
  Assessment speed;
  bench.add_speed(all, speed);
  attribute_time(floats, run, speed.comparison.value().ratio, rewritten.layer_of_node, outcome.layers);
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

  if (const Yardstick& yardstick = bench.yardstick(); !yardstick.selection.empty()) {
    const std::span named(yardstick.tensors.data(), std::min<size_t>(yardstick.tensors.size(), 3));
    outcome.notes.push_back(fmt::format(
        "Any error can change which rows '{}' selects, so errors are measured before it, on '{}'{}.",
        yardstick.selection, fmt::join(named, "', '"), named.size() < yardstick.tensors.size() ? " and others" : ""));
  }

  const std::shared_ptr<const Quantisation> every_layer = select(outcome.calibrated, all_layers(outcome));
  ModelPtr all;
  ModelPtr model;
  if (options.survey || options.max_error > 0) {
    std::optional<double> float_us;
    if (bench.obstacle().empty()) {
      Rewritten rewritten;
      all = bench.make(every_layer, false, &rewritten);
      float_us = measure_layer_times(bench, all, rewritten, outcome);
    }
    const Switchboard board(bench, outcome);
    const Effort effort = effort_for(bench, board, options, std::ssize(outcome.layers));
    measure_layer_errors(bench, board, effort, outcome);
    const std::vector<int64_t> samples = spread(bench.samples().calibration(), effort.mix_samples);
    Countdown countdown(progress, "Measuring the errors of mixes", mixes_for(options) * std::ssize(samples));
    Search search(outcome.layers, float_us, [&](const LayerSet& layers) {
      return bench.error_of(board.runner_for(layers), samples, countdown).error();
    });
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
    outcome.chosen = every_layer;
    model = all ? all : bench.make(every_layer);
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
  std::string text =
      fmt::format("The error {}is {} on ", assessment.measured_on.empty() ? "" : "before the final selection ",
                  error_text(assessment.error));
  text += !assessment.held_out
              ? "the only sample, which also calibrated it, so expect more on others"
              : fmt::format("{} held-out sample{}", assessment.samples, assessment.samples == 1 ? "" : "s");
  if (assessment.agreement) text += fmt::format(", and {:.1f}% of the top answers agree", *assessment.agreement * 100);
  text +=
      fmt::format(". The model takes {}, against {} in floats.", size(assessment.bytes), size(assessment.float_bytes));
  if (!assessment.comparison) return text;
  text += fmt::format(" On {}, it is {}.", assessment.timed_at, describe(*assessment.comparison));
  if (assessment.comparison->verdict() == tuner::Verdict::faster) return text;
  if (!assessment.comparison->decided) return text + " So no gain in time can be shown.";
  return text + (assessment.bytes < assessment.float_bytes ? " So nothing is gained in time, only in size."
                                                           : " So nothing is gained.");
}

}  // namespace weft::quantise
