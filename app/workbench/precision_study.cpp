// A job reads only its snapshot, and uses `this` only in replies.

#include "precision_study.h"

#include "format.h"

namespace weft::workbench {
namespace {

PrecisionStudy::Layers layers_of(const project::Quantisation* quantisation) {
  PrecisionStudy::Layers layers;
  if (quantisation == nullptr) return layers;
  for (const auto& [tensor, coding] : quantisation->layers) layers.insert(tensor);
  return layers;
}

project::Settings in_floats(project::Settings settings) {
  settings.quantisation = nullptr;
  return settings;
}

}  // namespace

PrecisionStudy::PrecisionStudy(Workspace& workspace, QObject* owner, std::function<void()> on_change)
    : workspace_(workspace), on_change_(std::move(on_change)) {
  workspace.listen(owner, changed::model | changed::compilation, [this](unsigned) { follow_workspace(); });
}

void PrecisionStudy::follow_workspace() {
  const project::ImportPtr& import = workspace_.import();
  if (outcome_ && (!import || import->model->source().hash != model_hash_)) {
    outcome_ = nullptr;
    assessed_.clear();
    awaited_ = nullptr;
    on_change_();
  }
  if (!awaited_ || !workspace_.compilation() || workspace_.document().settings.quantisation != awaited_) return;
  awaited_ = nullptr;
  assess_chosen();
}

PrecisionStudy::Layers PrecisionStudy::chosen() const {
  return layers_of(workspace_.document().settings.quantisation.get());
}

bool PrecisionStudy::is_applied() const {
  const auto& own = workspace_.document().settings.quantisation;
  return outcome_ && (!own || *own == *quantise::select(outcome_->calibrated, chosen()));
}

bool PrecisionStudy::is_stale() const { return outcome_ && in_floats(workspace_.document().settings) != settings_; }

void PrecisionStudy::survey(quantise::Options options) {
  options.survey = true;
  const auto work = [this, options](Workspace::Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    const auto outcome = std::make_shared<const quantise::Outcome>(
        quantise::quantise(*now.session, now.document, options, job.progress));
    return [=, this, settings = now.document.settings, hash = now.compilation->import->model->source().hash] {
      outcome_ = outcome;
      options_ = options;
      settings_ = in_floats(settings);
      model_hash_ = hash;
      assessed_.clear();
      const Layers layers = layers_of(outcome->chosen.get());
      if (outcome->assessment) assessed_[layers] = *outcome->assessment;
      on_change_();
      QStringList sentences{"Measured " + count_text(std::ssize(outcome->layers), "layer") + '.'};
      for (const std::string& note : outcome->notes) sentences << prose(note);
      workspace_.tell(sentences.join(' '), Tone::normal, !outcome->notes.empty());
      if (!outcome->chosen) return workspace_.tell(prose(outcome->verdict), Tone::warning);
      if (options.max_error > 0) choose(layers);
    };
  };
  workspace_.start_on_device("Quantising", "quantise", work);
}

void PrecisionStudy::choose(const Layers& layers) {
  project::Settings settings = workspace_.document().settings;
  if (layers.empty()) {
    awaited_ = nullptr;
    return workspace_.change_settings("Return to floats", in_floats(settings));
  }
  if (is_applied() && layers == chosen()) return assess_chosen();
  settings.quantisation = awaited_ = quantise::select(outcome_->calibrated, layers);
  workspace_.change_settings(
      QString("Quantise %1 to %2")
          .arg(count_text(std::ssize(layers), "layer"), to_text(std::string(name_of(outcome_->calibrated.format)))),
      settings);
}

void PrecisionStudy::assess_chosen() {
  const Layers layers = chosen();
  if (assessed_.contains(layers) && !is_stale()) return tell_verdict(layers);
  const auto work = [this, layers, options = options_](Workspace::Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
    return [=, this, assessment = quantise::assess(*now.session, now.document, options, job.progress)] {
      assessed_[layers] = assessment;
      on_change_();
      tell_verdict(layers);
    };
  };
  workspace_.start_on_device("Measuring the mix", "measure the mix", work);
}

void PrecisionStudy::tell_verdict(const Layers& layers) {
  const quantise::Assessment& assessment = assessed_.at(layers);
  workspace_.tell(QString("Quantised %1. ").arg(count_text(std::ssize(layers), "layer")) + prose(describe(assessment)),
                  assessment.comparison ? tone_of(*assessment.comparison) : Tone::normal);
}

void PrecisionStudy::save_model(const std::string& path) {
  const auto work = [this, path, model = workspace_.import()->model->unquantised](Workspace::Snapshot& now,
                                                                                  const Jobs::Job& job) -> Jobs::Reply {
    quantise::write_quantised(model, now.document.settings, path, job.progress);
    return [this, path] { workspace_.tell("Saved " + to_text(path) + '.', Tone::good); };
  };
  workspace_.start_on_device("Saving the quantised model", "save the quantised model", work);
}

}  // namespace weft::workbench
