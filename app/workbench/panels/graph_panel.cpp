#include "panels/graph_panel.h"

#include <QMenu>
#include <QPainter>
#include <QTabBar>
#include <QToolButton>

#include "compiler/group_types.h"
#include "compiler/regions.h"
#include "diagram/views.h"
#include "format.h"
#include "links.h"
#include "panels/decoder.h"
#include "panels/inspector.h"
#include "panels/offers.h"
#include "widgets/parts.h"

namespace weft::workbench {
/// Says what the shapes and the lines of the graph mean, as far as there is room.
class GraphPanel::Legend : public QWidget {
 public:
  Legend() {
    setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    setFixedHeight(fontMetrics().height() + 8);
  }

  void describe(bool hulls, bool boundaries, bool decisions, Colouring colouring) {
    hulls_ = hulls;
    boundaries_ = boundaries;
    decisions_ = decisions;
    colouring_ = colouring;
    update();
  }

 private:
  void paintEvent(QPaintEvent*) override {
    const Theme& colours = theme();
    QPainter painter(this);
    painter.fillRect(rect(), colours.base);
    painter.setRenderHint(QPainter::Antialiasing);
    QFont small = font();
    small.setPointSizeF(small.pointSizeF() * 0.88);
    painter.setFont(small);
    double x = 10;
    const auto entry = [&](const QString& text, const QPen& pen, const std::optional<QColor>& fill) {
      const QRectF mark(x, height() / 2.0 - 5, fill ? 12 : 18, 10);
      x = mark.right() + painter.fontMetrics().horizontalAdvance(text) + 16;
      if (x - 12 > width()) return;
      painter.setPen(pen);
      painter.setBrush(fill.value_or(Qt::transparent));
      fill ? painter.drawRoundedRect(mark, 2, 2)
           : painter.drawLine(mark.topLeft() + QPointF(0, 5), mark.topRight() + QPointF(0, 5));
      painter.setPen(colours.muted);
      painter.drawText(QRectF(mark.right() + 4, 0, width(), height()), Qt::AlignVCenter, text);
    };
    const auto swatch = [&](const QString& text, const QColor& colour) {
      entry(text, colour, colours.tint(colour, 0.5));
    };
    if (hulls_) {
      entry("prologue", QPen(colours.edge, 1, Qt::DashLine), colours.base);
      entry("anchor", colours.edge, colours.edge);
      entry("epilogue", colours.edge, colours.tint(colours.edge, 0.32));
    }
    if (boundaries_ && colouring_ != Colouring::by_type) {
      entry("could be fused", QPen(colours.edge, 1.2, Qt::DashLine), {});
      if (decisions_) entry("your decision", QPen(colours.warning, 2.4), {});
    }
    if (colouring_ == Colouring::by_time) {
      swatch("quick, or not measured", colours.heat(0));
      swatch("half the longest", colours.heat(0.5));
      swatch("the longest", colours.heat(1));
    } else if (colouring_ == Colouring::by_type) {
      swatch("float32", type_colour(project::GroupType::wide, colours));
      swatch("16 bits", type_colour(project::GroupType::half, colours));
      swatch("quantised weights", type_colour(project::GroupType::quantised_weights, colours));
      swatch("int8, FP8", type_colour(project::GroupType::codes, colours));
    } else if (colouring_ == Colouring::by_change) {
      swatch("added", mark_colour(Mark::added, colours));
      swatch("removed", mark_colour(Mark::removed, colours));
      swatch("changed", mark_colour(Mark::changed, colours));
    } else if (colouring_ == Colouring::by_operator) {
      swatch("matmul, conv", family_colour(Family::product, colours));
      swatch("reduction", family_colour(Family::reduction, colours));
      swatch("elementwise", family_colour(Family::elementwise, colours));
      swatch("movement", family_colour(Family::movement, colours));
    }
  }

  bool hulls_ = false;
  bool boundaries_ = false;
  bool decisions_ = false;
  Colouring colouring_ = Colouring::by_operator;
};

GraphPanel::GraphPanel(Workspace& workspace)
    : Panel(workspace, changed::results | changed::selection | changed::checks),
      view_(new GraphView),
      tabs_(new QTabBar) {
  view_->on_selected = [this](const Subject& subject) { workspace_.select(revealed_ = subject); };
  view_->on_menu = [this](const Subject& subject, QPoint position) { show_menu(subject, position); };
  view_->tooltip = [this](const Subject& subject) { return summary_of(workspace_, subject); };
  view_->on_failure = [this](const Error& error) {
    workspace_.tell("Cannot draw the graph: " + prose(error.what()), Tone::bad);
  };
  QWidget* content = headed(make_controls(), view_);
  content->layout()->addWidget(legend_ = new Legend);
  set_content(content);
}

QWidget* GraphPanel::make_controls() {
  const auto command = [this](const QString& text, const QKeySequence& key, std::function<void()> action) {
    QAction* added = addAction(text, key);
    connect(added, &QAction::triggered, this, std::move(action));
    return commands_.emplace_back(added);
  };
  const auto button = [&](const QString& name, const QString& text, const QKeySequence& key,
                          std::function<void()> action) {
    auto* result = new QToolButton;
    result->setDefaultAction(command(text, key, std::move(action)));
    result->defaultAction()->setIcon(icon(name));
    result->setAutoRaise(true);
    return result;
  };
  tabs_->setObjectName("Views");
  tabs_->setDrawBase(false);
  tabs_->setUsesScrollButtons(false);
  for (const auto& [name, meaning] :
       {std::pair("Model", "As it was imported"), std::pair("Optimised", "After the passes, in fusion groups"),
        std::pair("Kernels", "What is launched"), std::pair("Changes", "Since the model that it is compared with")}) {
    const int index = tabs_->addTab(name);
    tabs_->setTabToolTip(index, meaning);
    command(QString("%1 View").arg(name), QString("Ctrl+%1").arg(index + 1), [this, index] {
      if (tabs_->isTabEnabled(index)) tabs_->setCurrentIndex(index);
    });
  }
  commands_.push_back(nullptr);
  connect(tabs_, &QTabBar::currentChanged, this, [this](int index) {
    wanted_ = static_cast<View>(index);
    show_diagram();
    shade();
    view_->reveal_selection();
  });
  colouring_ = make_choice("Colour", {"Colour by operator", "Colour by group", "Colour by time", "Colour by type"},
                           [this](int) { shade(); });
  QWidget* row =
      control_row({tabs_, nullptr, make_entry_choice(workspace_), colouring_,
                   button("expand", "Expand All", QString("Ctrl+Shift+E"), [this] { view_->set_all_open(true); }),
                   button("collapse", "Collapse All", QString("Ctrl+Shift+K"), [this] { view_->set_all_open(false); }),
                   button("zoom-out", "Zoom Out", QKeySequence::ZoomOut, [this] { view_->zoom_by(1 / 1.3); }),
                   button("zoom-in", "Zoom In", QKeySequence::ZoomIn, [this] { view_->zoom_by(1.3); }),
                   button("fit", "Zoom to Fit", QString("Ctrl+0"), [this] { view_->zoom_to_fit(); })});
  row->layout()->setContentsMargins(0, 2, 4, 0);
  row->layout()->setSpacing(2);
  row->layout()->setAlignment(tabs_, Qt::AlignBottom);
  return row;
}

void GraphPanel::refresh(unsigned parts) {
  if (std::exchange(shown_model_, workspace_.import()->model) != workspace_.import()->model) {
    view_->clear();
    if (shown_model_->unquantised) colouring_->setCurrentIndex(static_cast<int>(Colouring::by_type));
  }
  const bool compared = workspace_.differences() != nullptr;
  const bool other_differences =
      std::exchange(shown_differences_, workspace_.differences()) != workspace_.differences();
  if (other_differences) wanted_ = compared ? changes : optimised;
  if (other_differences || (parts & (changed::model | changed::compilation))) {
    const QSignalBlocker not_the_users_choice(tabs_);
    const bool compiled = workspace_.compilation() != nullptr;
    for (View view : {optimised, kernels}) tabs_->setTabEnabled(view, compiled);
    tabs_->setTabEnabled(changes, compared);
    tabs_->setTabVisible(changes, compared);
    tabs_->setCurrentIndex(compiled || wanted_ == changes ? wanted_ : model);
    show_diagram();
  }
  shade();
  if (std::exchange(revealed_, workspace_.selection()) != workspace_.selection()) view_->reveal_selection();
}

void GraphPanel::show_diagram() {
  view_->show_diagram([view = tabs_->currentIndex(), import = workspace_.import(), compiled = workspace_.compilation(),
                       decisions = document().decisions, settings = document().settings,
                       differences = shown_differences_] {
    if (view == model) return model_diagram(*import, compiled.get(), settings);
    if (view == changes) return changes_diagram(*differences);
    return view == optimised ? optimised_diagram(*compiled, decisions) : kernel_diagram(*compiled, decisions);
  });
}

void GraphPanel::shade() {
  const int view = tabs_->currentIndex();
  colouring_->setVisible(view != changes);
  Shading shading{
      .colouring = view == changes ? Colouring::by_change : static_cast<Colouring>(colouring_->currentIndex()),
      .selected = counterparts(workspace_.compilation().get(), workspace_.selection())};
  const project::Run* run = workspace_.current_run();
  const std::vector<double> launches =
      workspace_.compilation() ? project::group_launches(compilation()) : std::vector<double>();
  for (size_t group = 0; workspace_.compilation() && group < compilation().kernel_of.size(); ++group) {
    const auto& time = workspace_.choices()[compilation().kernel_of[group]].time;
    shading.groups.push_back({run ? run->kernels[group].us : time ? launches[group] * time->median : 0});
  }
  if (shading.colouring == Colouring::by_type && workspace_.compilation()) {
    const std::vector<project::GroupType> types = project::group_types(compilation());
    for (size_t group = 0; group < types.size(); ++group) shading.groups[group].type = types[group];
  }
  if (const auto& trace = workspace_.accuracy(); trace && trace->first_divergence) {
    shading.groups[trace->tensors[*trace->first_divergence].group].flagged = true;
  }
  legend_->describe(view == optimised, view == optimised || view == kernels,
                    !document().decisions.split.empty() || !document().decisions.fuse.empty(), shading.colouring);
  view_->set_shading(std::move(shading));
}

void GraphPanel::show_menu(const Subject& subject, QPoint position) {
  if (subject) view_->on_selected(subject);
  auto* menu = new QMenu(this);
  menu->setAttribute(Qt::WA_DeleteOnClose);
  for (Offer& offer : offers_for(workspace_, subject)) menu->addAction(offer.text, this, std::move(offer.action));
  menu->addSeparator();
  for (QAction* action : commands_) action ? menu->addAction(action) : void(menu->addSeparator());
  // Its offers belong to this compilation.
  workspace_.listen(menu, changed::compilation, [menu](unsigned) { menu->close(); });
  menu->popup(position);
}

}  // namespace weft::workbench
