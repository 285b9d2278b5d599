// What is in a tensor: its range, its histogram and its values.

#include <QAbstractTableModel>
#include <QHeaderView>
#include <QTableView>
#include <algorithm>
#include <cmath>

#include "format.h"
#include "links.h"
#include "onnx/tensor_file.h"
#include "panels/panel.h"
#include "report/inspection.h"
#include "widgets/histogram.h"
#include "widgets/page.h"
#include "widgets/parts.h"

namespace weft::workbench {
namespace {

/// An array's last dimension across, and all the others down; a vector runs down. It reads only the cells that show.
class ValuesModel : public QAbstractTableModel {
 public:
  static constexpr int64_t most_sections = 1 << 16;

  using QAbstractTableModel::QAbstractTableModel;

  void show_values(const std::optional<graph::Array>& values) {
    beginResetModel();
    values_ = values.value_or(graph::Array());
    columns_ = !values ? 0 : values_.shape().size() < 2 ? 1 : values_.shape().back();
    rows_ = columns_ == 0 ? 0 : values_.size() / columns_;
    endResetModel();
  }

  bool shows_all() const { return std::max(rows_, columns_) <= most_sections; }

  int rowCount(const QModelIndex&) const override { return static_cast<int>(std::min(rows_, most_sections)); }
  int columnCount(const QModelIndex&) const override { return static_cast<int>(std::min(columns_, most_sections)); }

  QVariant data(const QModelIndex& index, int role) const override {
    const int64_t position = index.row() * columns_ + index.column();
    if (role == Qt::DisplayRole) return to_text(project::element_text(values_, position));
    if (role == Qt::TextAlignmentRole) return static_cast<int>(Qt::AlignRight | Qt::AlignVCenter);
    if (role == Qt::ForegroundRole && !std::isfinite(values_.real_at(position))) return theme().bad;
    return {};
  }

  QVariant headerData(int section, Qt::Orientation orientation, int role) const override {
    if (role != Qt::DisplayRole) return {};
    if (values_.shape().size() < 2) return orientation == Qt::Horizontal ? QVariant("Value") : QVariant(section);
    if (orientation == Qt::Horizontal) return section;
    QStringList coordinates;
    int64_t rest = section;
    for (int64_t axis = std::ssize(values_.shape()) - 2; axis >= 0; rest /= values_.shape()[axis--]) {
      coordinates.prepend(QString::number(rest % values_.shape()[axis]));
    }
    return coordinates.join(", ");
  }

 private:
  graph::Array values_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

/// The tensors that belong to a subject: its results, and then what its nodes read.
std::vector<std::string> tensors_around(const Workspace& workspace) {
  const project::Import& import = *workspace.import();
  const project::Compilation* compilation = workspace.compilation().get();
  Subject subject = workspace.selection();
  if (!subject && workspace.kernel() >= 0) subject = Subject::group(compilation->kernels[workspace.kernel()].groups[0]);
  if (subject.kind == Subject::Kind::tensor) return {subject.name};
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  };
  if (subject.kind == Subject::Kind::node) {
    std::ranges::for_each(nodes(import)[subject.index].outputs, add);
    std::ranges::for_each(nodes(import)[subject.index].inputs, add);
  } else if (const fusion::GroupId group = compilation ? group_of(*compilation, subject) : -1; group >= 0) {
    if (subject.kind == Subject::Kind::op) {
      const std::string& result = compilation->graph[compilation->graph.operators[subject.index].output].name;
      if (import.onnx.tensors.contains(result)) add(result);
    }
    for (const graph::TensorId output : compilation->partition.groups[group].outputs) {
      // One that a pass made can come only from the kernels.
      const std::string& name = compilation->graph[output].name;
      if (import.onnx.tensors.contains(name) || workspace.device_obstacle().empty()) add(name);
    }
    for (const graph::NodeId node : project::nodes_of(*compilation, group))
      std::ranges::for_each(nodes(import)[node].inputs, add);
  }
  return names;
}

class TensorPanel : public Panel {
 public:
  explicit TensorPanel(Workspace& workspace)
      : Panel(workspace, changed::selection | changed::checks | changed::activity | changed::results) {
    choice_ = make_choice("Tensor", {}, [this](int) { refresh(0); });
    choice_->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    choice_->setFixedWidth(400);
    inputs_ = make_input_choice();
    run_ = make_button("Run", "Run the model on these inputs, and show this tensor's values", [this] { run(); });
    save_ = make_button("Save…", "Save the values for NumPy", [this] { save(); });
    caption_->setObjectName("Origin");
    grid_->setObjectName("Values");
    grid_->setModel(model_);
    grid_->setFrameShape(QFrame::NoFrame);
    grid_->verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 5);
    grid_->horizontalHeader()->setDefaultSectionSize(fontMetrics().horizontalAdvance("-0.000000000") + 12);
    shown_ = side_by_side(facts_, side_by_side(chart_, grid_, 0.45), 0.22);
    auto* layout = column({control_row({choice_, inputs_, run_, save_, caption_}), shown_, nothing_});
    layout->setStretch(1, 1);
    layout->setStretch(2, 1);
    auto* content = new QWidget;
    content->setLayout(layout);
    set_content(content);
  }

 private:
  /// What the values depend on.
  struct Request {
    project::ImportPtr import;
    std::string name;
    bool weight = false;
    std::string program;
    std::string data;

    bool operator==(const Request&) const = default;
  };

  QString hint() const override {
    if (!tensors_around(workspace_).empty()) return {};
    return "Select a node, a kernel or an edge in the graph to see its weights and its results.";
  }

  void list_tensors() {
    const std::vector<std::string> names = tensors_around(workspace_);
    if (std::exchange(names_, names) == names && request_.import == workspace_.import()) return;
    QStringList options;
    for (const std::string& name : names) {
      options << (project::is_weight(*workspace_.import(), name) ? "weight " : "") +
                     short_name(to_text(name)).simplified() + "  " + type_text(*workspace_.import(), name);
    }
    set_options(*choice_, options, 0);
  }

  void refresh(unsigned parts) override {
    list_tensors();
    Request wanted{workspace_.import(), names_.at(choice_->currentIndex())};
    wanted.weight = project::is_weight(*wanted.import, wanted.name);
    if (!wanted.weight) wanted = {wanted.import, wanted.name, false, workspace_.fingerprint(), workspace_.data_path()};
    inputs_->setVisible(!wanted.weight);
    run_->setVisible(!wanted.weight);
    run_->setEnabled(!workspace_.busy());
    if (std::exchange(request_, wanted) == wanted) {
      if (parts & changed::log) show_values();  // As after a change of theme.
      return;
    }
    jobs_.abandon();
    adopt(wanted, std::nullopt,
          wanted.weight ? "Reading…" : "Choose inputs and press Run to see this tensor's values.");
    if (!wanted.weight) return;
    jobs_.start(
        [this, wanted](const Jobs::Job& job) -> Jobs::Reply {
          return [this, wanted, values = project::look_at_weight(*wanted.import, wanted.name, job.progress)] {
            adopt(wanted, values, {});
          };
        },
        [this, wanted](const Error& error) { adopt(wanted, std::nullopt, "Cannot read it: " + prose(error.what())); });
  }

  void run() {
    const auto work = [this, wanted = request_](Workspace::Snapshot& now, const Jobs::Job& job) -> Jobs::Reply {
      const project::Data data = now.own_data ? *now.own_data : project::random_data(*wanted.import);
      return [this, wanted,
              values = project::look_at(*now.session, wanted.import, now.compilation.get(), now.document, data,
                                        wanted.name, job.progress)] { adopt(wanted, values, {}); };
    };
    workspace_.start_on_device("Running the model", "show that tensor", work);
  }

  void adopt(const Request& of, std::optional<project::TensorValues> values, const QString& absence) {
    if (of != request_) return;
    values_ = std::move(values);
    nothing_->setText(absence);
    model_->show_values(values_ ? std::optional(values_->values) : std::nullopt);
    show_values();
  }

  void show_values() {
    shown_->setVisible(values_.has_value());
    nothing_->setVisible(!values_);
    save_->setEnabled(values_.has_value());
    if (!values_) return caption_->clear();
    caption_->setText("The values are " + to_text(values_->origin) + '.' +
                      (model_->shows_all() ? ""
                                           : " The table has the first " +
                                                 count_text(ValuesModel::most_sections, "row") + " and columns."));
    Page page;
    for (const auto& row : report::statistics_table(*values_).rows) {
      const QString name = to_text(std::get<std::string>(row[0]));
      page.fact(name, to_text(std::get<std::string>(row[1])),
                name == "NaNs" || name == "Infinities" ? Tone::bad : Tone::normal);
    }
    facts_->show_page(page, true);
    chart_->show_plot(histogram_plot(values_->statistics));
  }

  void save() {
    const onnx::NamedArray tensor{request_.name, values_.value().values};
    const std::string path =
        ask_file_to_save(this, "Save Values", "tensor", {"NumPy array (*.npy)", "ONNX tensor (*.pb)"});
    if (path.empty() || !workspace_.attempt("save the values", [&] { onnx::write_tensor(path, tensor); })) return;
    workspace_.tell("Saved " + to_text(path) + '.', Tone::normal, false);
  }

  std::vector<std::string> names_;
  Request request_;
  std::optional<project::TensorValues> values_;
  QComboBox* choice_;
  QComboBox* inputs_;
  QPushButton* run_;
  QPushButton* save_;
  QWidget* shown_;
  ElidedLabel* caption_ = new ElidedLabel;
  QLabel* nothing_ = make_hint();
  PageView* facts_ = new PageView("Statistics");
  Chart* chart_ = new Chart("Histogram");
  QTableView* grid_ = new QTableView;
  ValuesModel* model_ = new ValuesModel(this);
  Jobs jobs_;
};

}  // namespace

Panel* make_tensor_panel(Workspace& workspace) { return new TensorPanel(workspace); }

}  // namespace weft::workbench
