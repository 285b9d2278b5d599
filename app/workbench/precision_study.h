#pragma once

#include "workspace.h"

namespace weft::workbench {

/// What has been measured of quantising the open model, and the edits that choose a mix of its layers.
class PrecisionStudy {
 public:
  using Layers = std::set<std::string>;

  /// Calls `on_change` after each change to its results, for as long as `owner` lives.
  PrecisionStudy(Workspace& workspace, QObject* owner, std::function<void()> on_change);

  /// Calibrates, and measures each layer and the front. With a `max_error`, it also chooses the mix that it finds.
  void survey(quantise::Options options);
  /// Quantises these layers and no others, as one step of the history, and then measures the result.
  void choose(const Layers& layers);
  /// Writes the document's quantised model.
  void save_model(const std::string& path);

  /// Null until there is a survey of this model.
  const quantise::Outcome* outcome() const { return outcome_.get(); }
  /// The mixes that were built, and measured on the held-out samples.
  const std::map<Layers, quantise::Assessment>& assessed() const { return assessed_; }
  /// The layers that the document quantises.
  Layers chosen() const;
  /// Whether the document's quantisation, if it has one, comes from this survey.
  bool is_applied() const;
  /// Whether the target, the precision or the shapes have changed since the survey.
  bool is_stale() const;

 private:
  void follow_workspace();
  void assess_chosen();
  void tell_verdict(const Layers& layers);

  Workspace& workspace_;
  std::function<void()> on_change_;
  std::string model_hash_;
  project::Settings settings_;  ///< Of the survey, without a quantisation.
  quantise::Options options_;
  std::shared_ptr<const quantise::Outcome> outcome_;
  std::map<Layers, quantise::Assessment> assessed_;
  std::shared_ptr<const project::Quantisation> awaited_;  ///< It is measured once it has been compiled.
};

}  // namespace weft::workbench
