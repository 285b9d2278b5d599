#pragma once

#include <functional>

#include "quantise/quantise.h"

// Choosing which layers to quantise. It measures nothing itself.

namespace weft::quantise {

using LayerSet = std::set<std::string>;

/// Sets each layer's `saved_us` from a run of the float model and one with all the layers quantised. `ratio` is their
/// paired comparison, which takes out the machine's drift between the two runs.
void attribute_time(const tuner::Run& floats, const tuner::Run& quantised, double ratio,
                    const std::map<std::string, std::string>& layer_of_added_node, std::vector<LayerReport>& layers);

/// Sets each layer's `error`, in at most `most_calls` calls of `measure`, which gives the error of a set of layers. If
/// those are too few, neighbours are measured together, and the groups with the most error are halved.
void measure_errors(std::vector<LayerReport>& layers, int64_t most_calls,
                    const std::function<double(const LayerSet&)>& measure);

class Search {
 public:
  /// `front` measures up to two more mixes than this.
  static constexpr size_t front_steps = 12;

  /// The layers have their `error`, and if times could be measured their `saved_us`. `measure` gives a mix's error.
  Search(std::vector<LayerReport> layers, std::optional<double> float_us,
         std::function<double(const LayerSet&)> measure);

  /// Whether any layer is faster when quantised. If none is, the search is for the fewest bytes.
  bool saves_time() const { return saves_time_; }
  /// Mixes from no layer to all, each with one of the earlier ones' layers and more.
  std::vector<Mix> front();
  /// The best mix whose measured error is within the limit. It may be empty.
  LayerSet within(double limit);
  double error_of(const LayerSet& layers);

 private:
  LayerSet first(size_t count) const;

  std::vector<LayerReport> layers_;  ///< Those with the least error for their gain first.
  size_t useful_ = 0;                ///< The rest make the model slower.
  bool saves_time_ = false;
  std::optional<double> float_us_;
  std::function<double(const LayerSet&)> measure_;
  std::map<LayerSet, double> errors_;
};

}  // namespace weft::quantise
