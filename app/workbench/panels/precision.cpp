#include "panels/precision.h"

#include <QLineEdit>

#include "compiler/group_types.h"
#include "format.h"
#include "links.h"
#include "panels/precision_plots.h"
#include "report/quantisation_tables.h"
#include "support/file.h"
#include "widgets/parts.h"
#include "widgets/table_view.h"

namespace weft::workbench {
namespace {

bool has_codes(const project::Compilation& compilation) {
  return std::ranges::any_of(project::group_types(compilation), [](project::GroupType type) {
    return type == project::GroupType::codes || type == project::GroupType::quantised_weights;
  });
}

class PrecisionPanel : public Panel {
 public:
  explicit PrecisionPanel(Workspace& workspace)
      : Panel(workspace, changed::selection | changed::document | changed::activity | changed::results),
        study_(workspace, this, [this] { refresh(changed::all); }) {
    format_ = make_choice("Format", {"int8", "fp8", "int4"}, [](int) {});
    samples_ = make_choice("Samples", {}, [this](int option) { ask_for_samples(option); });
    samples_->setMaximumWidth(200);
    limit_->setObjectName("Largest error");
    limit_->setPlaceholderText("any");
    limit_->setToolTip("If you give one, such as 0.02, Weft chooses the fastest mix within it");
    limit_->setMaximumWidth(64);
    budget_ = make_choice("Time for the errors", {"for 10 min", "for 1 min", "for 1 h", "until done"}, [](int) {});
    budget_->setToolTip(
        "The most time to spend on the errors of layers and mixes. If it is too short to measure each layer alone, "
        "some are measured in groups, and their errors are estimates");
    measure_ =
        make_button("Measure Layers", "Calibrate, and measure each layer's error and time", [this] { survey(); });
    connect(limit_, &QLineEdit::returnPressed, measure_, &QPushButton::click);
    toggle_ = make_button("", "Change the selected layer alone", [this] { toggle_layer(); });
    floats_ = make_button("Return to Floats", "Drop the quantisation", [this] { study_.choose({}); });
    save_ = make_button("Save Model…", "Write the quantised model as a standard ONNX file", [this] { save(); });
    state_->setObjectName("State of the quantisation");

    table_->on_chosen = layers_->on_chosen = [this](int layer) { select(layer); };
    front_->on_chosen = [this](int mix) {
      if (workspace_.ready()) study_.choose(mixes_of(study_).at(mix));
    };
    QSplitter* charts = side_by_side(layers_, side_by_side(range_, front_, 0.5), 0.333);
    results_ = side_by_side(table_, charts, 0.36);
    auto* layout = column({control_row({format_, samples_, new QLabel("Largest error"), limit_, measure_, budget_,
                                        toggle_, floats_, save_, state_}),
                           results_, nothing_});
    layout->setStretch(1, 1);
    layout->setStretch(2, 1);
    auto* content = new QWidget;
    content->setLayout(layout);
    set_content(content);
  }

 private:
  /// A mix is compiled while the plots stay, and one that cannot be compiled must still be possible to drop.
  QString hint() const override { return study_.outcome() || document().settings.quantisation ? "" : Panel::hint(); }

  void ask_for_samples(int option) {
    const std::string path = option == 1   ? ask_folder(this, "Folder of Samples")
                             : option == 2 ? ask_file_to_open(this, "Samples", "NumPy files (*.npz *.npy *.zip)")
                                           : "";
    if (!path.empty()) data_ = path;
    refresh(changed::all);
  }

  void survey() {
    bool is_number = true;
    const QString text = limit_->text().trimmed();
    const double limit = text.isEmpty() ? 0 : text.toDouble(&is_number);
    if (!text.isEmpty() && !(is_number && limit > 0)) {
      return workspace_.tell("The largest error is a positive number, such as 0.02, and “" + text + "” is not.",
                             Tone::bad);
    }
    study_.survey({.format = project::parse_code_format(format_->currentText().toStdString()),
                   .data = data_,
                   .max_error = limit,
                   .budget_seconds = std::array{600., 60., 3600., 0.}.at(budget_->currentIndex())});
  }

  void save() {
    const std::string name =
        file_stem(document().model) + "_" + std::string(name_of(document().settings.quantisation->format));
    const std::string path = ask_file_to_save(this, "Save Quantised Model", to_text(name), {"ONNX model (*.onnx)"});
    if (!path.empty()) study_.save_model(path);
  }

  void toggle_layer() {
    PrecisionStudy::Layers layers = study_.chosen();
    const std::string& tensor = study_.outcome()->layers.at(selected_).tensor;
    if (layers.erase(tensor) == 0) layers.insert(tensor);
    study_.choose(layers);
  }

  void select(int layer) {
    selected_ = layer;
    const std::vector<onnx::Node>& all = nodes(*workspace_.import());
    const auto node = std::ranges::find(all, study_.outcome()->layers.at(layer).nodes[0], &onnx::Node::name);
    // Quantising replaces the lookup in a table.
    workspace_.select(node == all.end() ? Subject() : Subject::node(static_cast<int>(node - all.begin())));
  }

  /// Follows the workspace's selection, where that is or holds a layer.
  void find_selected_layer() {
    std::set<std::string> names;
    for (const Subject& subject : counterparts(workspace_.compilation().get(), workspace_.selection())) {
      if (subject.kind == Subject::Kind::node) names.insert(nodes(*workspace_.import()).at(subject.index).name);
    }
    const auto is_selected = [&](const quantise::LayerReport& layer) {
      return workspace_.selection() == Subject::tensor(layer.tensor) ||
             std::ranges::any_of(layer.nodes, [&](const std::string& node) { return names.contains(node); });
    };
    const std::vector<quantise::LayerReport>& layers = study_.outcome()->layers;
    const auto found = std::ranges::find_if(layers, is_selected);
    if (found != layers.end()) selected_ = static_cast<int>(found - layers.begin());
    if (selected_ >= std::ssize(layers)) selected_ = -1;
  }

  void refresh(unsigned parts) override {
    const quantise::Outcome* outcome = study_.outcome();
    if (outcome == nullptr) selected_ = -1;
    if (outcome != nullptr && parts != changed::activity) find_selected_layer();
    show_controls();
    if (parts == changed::activity) return;
    results_->setVisible(outcome != nullptr);
    nothing_->setVisible(outcome == nullptr);
    nothing_->setText(
        "Choose a format and samples of real inputs (.npy, .npz, or a folder of them), and press Measure Layers.\nWeft "
        "shows what each layer costs in "
        "error and saves in time, and the best mixes to choose from.");
    if (outcome == nullptr) return;
    Rows rows{.table = report::layer_table(*outcome, document().settings.quantisation.get()),
              .current = selected_,
              .dispensable = {"Smoothed", "Weights"}};
    for (int row = 0; row < std::ssize(outcome->layers); ++row) {
      if (outcome->layers[row].saved_us.value_or(0) < 0) rows.cell_tones[{row, 4}] = Tone::bad;
      if (study_.is_stale()) rows.tones[row] = Tone::muted;
    }
    table_->show_rows(std::move(rows));
    layers_->show_plot(layer_plot(study_, selected_));
    range_->show_plot(range_plot(*outcome, selected_));
    front_->show_plot(front_plot(study_));
  }

  void show_controls() {
    const bool is_quantised = document().settings.quantisation != nullptr;
    QStringList sources{data_.empty() ? "No samples" : to_text(file_name(data_)), "From a folder…", "From a file…"};
    set_options(*samples_, sources, 0);
    measure_->setEnabled(workspace_.ready() && !data_.empty());
    toggle_->setVisible(study_.outcome() != nullptr);
    toggle_->setEnabled(workspace_.ready() && selected_ >= 0 && study_.is_applied());
    const bool is_chosen = selected_ >= 0 && study_.chosen().contains(study_.outcome()->layers[selected_].tensor);
    toggle_->setText(is_chosen ? "Keep Layer in Floats" : "Quantise Layer");
    floats_->setEnabled(is_quantised && !workspace_.busy());
    save_->setEnabled(is_quantised && workspace_.ready());
    state_->set_tone(study_.is_stale() ? Tone::warning : Tone::muted);
    state_->setText(study_.is_stale() ? "The settings have changed since: these figures are out of date." : state());
  }

  QString state() const {
    const auto& quantisation = document().settings.quantisation;
    QString text = "In floats";
    if (!quantisation && workspace_.compilation() && has_codes(compilation())) text = "Quantised in the model's file";
    if (quantisation) {
      text = count_text(std::ssize(quantisation->layers), "layer") + " in " +
             to_text(std::string(name_of(quantisation->format)));
    }
    const auto assessed = study_.assessed().find(study_.chosen());
    if (assessed != study_.assessed().end() && study_.is_applied()) {
      text += ", with an error of " + error_text(assessed->second.error);
    }
    if (study_.outcome() == nullptr) return text + '.';
    if (!study_.outcome()->layers[0].saved_us) return text + ". Nothing is timed on this target.";
    const std::optional<quantise::Assessment>& first = study_.outcome()->assessment;
    return text + (first ? ". Timed on " + to_text(first->timed_at) + '.' : ".");
  }

  PrecisionStudy study_;
  std::string data_;
  int selected_ = -1;  ///< Among the outcome's layers.
  QComboBox* format_;
  QComboBox* samples_;
  QComboBox* budget_;
  QLineEdit* limit_ = new QLineEdit;
  QPushButton* measure_;
  QPushButton* toggle_;
  QPushButton* floats_;
  QPushButton* save_;
  ElidedLabel* state_ = new ElidedLabel;
  QWidget* results_;
  QLabel* nothing_ = make_hint();
  TableView* table_ = new TableView("Layers");
  Chart* layers_ = new Chart("Error and time of each layer");
  Chart* range_ = new Chart("Range of the layer's input");
  Chart* front_ = new Chart("Front of mixes");
};

}  // namespace

Panel* make_precision_panel(Workspace& workspace) { return new PrecisionPanel(workspace); }

}  // namespace weft::workbench
