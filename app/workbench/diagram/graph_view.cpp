#include "diagram/graph_view.h"

#include <QApplication>
#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>
#include <numeric>

#include "format.h"

namespace weft::workbench {
namespace {

constexpr double largest_scale = 3;
constexpr double smallest_readable_scale = 0.8;
constexpr double block_height = 480;  // A view should have room for a whole residual block.
constexpr double minimap_width = 72;
constexpr double margin = 8;

/// What a box stands for, in a way that holds from one scene to the next.
QString identity(const Scene& scene, const Box& box) {
  const Block& block = scene.nesting->blocks[box.block];
  if (block.item < 0) return block.key;
  const Item& item = *scene.item(box);
  return QString("%1|%2|%3").arg(scene.nesting->blocks[block.parent].key, item.title).arg(item.subject.index);
}

/// The box of the first item that computes, or of the closed scope around it. A model's inputs may lie far from it.
QRectF first_work(const Scene& scene) {
  const Nesting& nesting = *scene.nesting;
  const auto first = std::ranges::find_if(nesting.diagram.items, &Item::computes);
  if (first == nesting.diagram.items.end()) return {};
  for (int block = nesting.block_of[first - nesting.diagram.items.begin()]; block > 0;) {
    const auto box = std::ranges::find(scene.boxes, block, &Box::block);
    if (box != scene.boxes.end()) return box->rect;
    block = nesting.blocks[block].parent;
  }
  return {};
}

/// Opens the scopes around the first item that is, or holds, one of `subjects`, unless another such item shows.
bool uncover(const Nesting& nesting, const std::set<Subject>& subjects, Openness& openness) {
  std::set<int> items;
  for (int id = 0; id < std::ssize(nesting.diagram.items); ++id) {
    if (subjects.contains(nesting.diagram.items[id].subject)) items.insert(id);
  }
  const auto on_wire = [&](const Link& link) { return subjects.contains(nesting.diagram.wires[link.wire].subject); };
  for (const Link& link : nesting.diagram.links) {
    if (on_wire(link)) items.insert(link.from);
  }
  for (int id = 0; id < std::ssize(nesting.diagram.items); ++id) {
    const auto& links = nesting.diagram.items[id].chip_links;
    if (std::any_of(links.begin(), links.end(), on_wire)) items.insert(id);
  }
  const auto closed_around = [&](int item) {
    std::vector<QString> keys;
    for (int id = nesting.blocks[nesting.block_of[item]].parent; id > 0; id = nesting.blocks[id].parent) {
      if (!openness.is_open(nesting.blocks[id])) keys.push_back(nesting.blocks[id].key);
    }
    return keys;
  };
  if (items.empty() || std::any_of(items.begin(), items.end(), [&](int id) { return closed_around(id).empty(); })) {
    return false;
  }
  for (const QString& key : closed_around(*items.begin())) openness.chosen[key] = true;
  return true;
}

}  // namespace

GraphView::GraphView() : lettering_(font()) {
  setObjectName("graph");
  setAccessibleName("Graph");
  setAttribute(Qt::WA_OpaquePaintEvent);
  setMouseTracking(true);
  setFocusPolicy(Qt::StrongFocus);
  setMinimumSize(240, 120);
}

void GraphView::show_diagram(std::function<Diagram()> make) {
  make_ = std::move(make);
  start_layout();
}

void GraphView::clear() {
  jobs_.abandon();
  make_ = nullptr;
  openness_ = {};
  scene_ = nullptr;
  revealing_ = false;
  restyle();
}

void GraphView::start_layout() {
  const auto work = [this, make = make_, kept = scene_ ? scene_->nesting : nullptr, openness = openness_,
                     font = font()](const Jobs::Job&) -> Jobs::Reply {
    auto nesting = make ? std::make_shared<const Nesting>(nest(make())) : kept;
    return [this, scene = std::make_shared<const Scene>(lay_out(nesting, openness, Lettering(font)))] { adopt(scene); };
  };
  jobs_.start(work, on_failure);
}

void GraphView::adopt(std::shared_ptr<const Scene> scene) {
  make_ = nullptr;
  const std::shared_ptr<const Scene> before = std::exchange(scene_, std::move(scene));
  restyle();
  if (before && ((corner_.y() > 0 && corner_.y() != home_top_) || !toggled_.isEmpty())) {
    keep_place(*before);
  } else {
    const double fitting = std::min((width() - minimap_width) / scene_->size.width(), height() / block_height);
    if (!before) scale_ = std::clamp(fitting, smallest_readable_scale, 1.0);
    go_home();
  }
  toggled_.clear();
  if (revealing_) reveal_selection();
}

void GraphView::go_home() {
  const QRectF first = first_work(*scene_);
  const double top = first.bottom() * scale_ < height() ? 0 : first.top() - 2 * Lettering::header;
  move_to(without_waste({first.center().x() - (width() - minimap_width) / scale_ / 2, top}));
  home_top_ = corner_.y();
}

void GraphView::keep_place(const Scene& before) {
  QHash<QString, const Box*> now;
  for (const Box& box : scene_->boxes) {
    if (box.chip < 0) now.insert(identity(*scene_, box), &box);
  }
  const QPointF middle = visible_area().center();
  double nearest = HUGE_VAL;
  QPointF shift;
  for (const Box& box : before.boxes) {
    const QString name = identity(before, box);
    const Box* same = box.chip < 0 ? now.value(name) : nullptr;
    if (!same) continue;
    const QPointF top(box.rect.center().x(), box.rect.top());
    const double distance = name == toggled_ ? -1 : QLineF(top, middle).length();
    if (distance >= nearest) continue;
    nearest = distance;
    shift = QPointF(same->rect.center().x(), same->rect.top()) - top;
  }
  // A scope that was clicked stays under the pointer.
  move_to(toggled_.isEmpty() ? without_waste(corner_ + shift) : corner_ + shift);
}

void GraphView::set_shading(Shading shading) {
  shading_ = std::move(shading);
  restyle();
}

void GraphView::restyle() {
  painter_.reset();
  if (scene_) painter_.emplace(scene_, shading_, lettering_, theme());
  minimap_ = {};
  update();
}

ScenePainter GraphView::picture() const {
  if (!scene_) fail(ErrorKind::failed, "the graph is not drawn yet");
  return {scene_, {shading_.colouring, shading_.groups}, lettering_, light_theme()};
}

void GraphView::reveal_selection() {
  revealing_ = true;
  if (busy() || !scene_) return;
  if (uncover(*scene_->nesting, shading_.selected, openness_)) return start_layout();
  revealing_ = false;
  std::vector<QRectF> places;
  for (const Box& box : scene_->boxes) {
    if (painter_->is_selected(box) && scene_->item(box)) places.push_back(box.rect);
  }
  for (const Route& route : scene_->routes) {
    if (shading_.selected.contains(scene_->nesting->diagram.wires[route.wire].subject)) places.push_back(route.bounds);
  }
  if (places.empty()) return;
  const bool readable = scale_ >= smallest_readable_scale / 2;
  if (!readable) scale_ = 1;
  // All of it if that fits, and else its beginning.
  const QRectF area = visible_area().adjusted(0, 0, -(minimap_width + margin) / scale_, 0);
  const QRectF whole = std::accumulate(places.begin(), places.end(), QRectF(), std::bit_or());
  const bool fits = whole.width() < area.width() && whole.height() < area.height();
  const auto shows = [&](const QRectF& place) { return area.contains(place); };
  if (readable && (fits ? shows(whole) : std::any_of(places.begin(), places.end(), shows))) return;
  const QRectF& first = places.front();
  const QPointF target =
      fits ? whole.center() : QPointF(first.center().x(), std::min(first.center().y(), first.top() + 60));
  move_to(without_waste(target - QPointF(width() - minimap_width, height()) / scale_ / 2));
}

void GraphView::set_all_open(bool open) {
  if (!scene_) return;
  openness_ = {.others = open};
  start_layout();
}

void GraphView::toggle(const Box& scope) {
  toggled_ = scene_->nesting->blocks[scope.block].key;
  openness_.chosen[toggled_] = !scope.open;
  start_layout();
}

QRectF GraphView::visible_area() const { return {corner_, QSizeF(size()) / scale_}; }

/// Moves a corner sideways, so that no side of the view is empty while the scene runs over the other.
QPointF GraphView::without_waste(QPointF corner) const {
  const double excess = scene_->size.width() - (width() - minimap_width - margin) / scale_;
  return {excess < 0 ? excess / 2 : std::clamp(corner.x(), 0.0, excess), corner.y()};
}

/// Keeps the scene from being lost: its edge goes no further in than the middle of the view.
void GraphView::move_to(QPointF corner) {
  if (!scene_) return;
  const QSizeF view = visible_area().size();
  const double spare_height = std::max(view.height() - scene_->size.height(), 0.0);
  const double lowest = spare_height > 0 ? 0 : scene_->size.height() - view.height() * 0.75;
  corner_ = {std::clamp(corner.x(), -view.width() * 0.75, scene_->size.width() - view.width() * 0.25),
             std::clamp(corner.y(), -spare_height, lowest)};
  update();
}

double GraphView::fitting_scale() const {
  return std::min((width() - 2 * margin) / scene_->size.width(), (height() - 2 * margin) / scene_->size.height());
}

void GraphView::zoom_at(QPointF point, double scale) {
  if (!scene_) return;
  const QPointF fixed = to_scene(point);
  scale_ = std::clamp(scale, std::min(fitting_scale(), 1.0), largest_scale);
  move_to(fixed - point / scale_);
}

void GraphView::zoom_by(double factor) { zoom_at(QRectF(rect()).center(), scale_ * factor); }

void GraphView::zoom_to_fit() {
  if (!scene_) return;
  scale_ = std::min(fitting_scale(), 1.0);
  move_to(QRectF({0, 0}, scene_->size).center() - QRectF(rect()).center() / scale_);
}

/// A strip along the right edge. A model is far taller than wide, so its two axes have scales of their own.
QRectF GraphView::minimap() const {
  if (!scene_ || visible_area().adjusted(-1, -1, 1, 1).contains(QRectF({0, 0}, scene_->size))) return {};
  const double natural = minimap_width * scene_->size.height() / scene_->size.width();
  return {width() - minimap_width - margin, margin, minimap_width,
          std::round(std::min(std::max(natural, minimap_width), height() - 2 * margin))};
}

void GraphView::paint_minimap(QPainter& painter) {
  const QRectF frame = minimap();
  if (frame.isEmpty()) return;
  const auto shrink =
      QTransform::fromScale(frame.width() / scene_->size.width(), frame.height() / scene_->size.height());
  const QSize pixels = (frame.size() * devicePixelRatioF()).toSize();
  if (minimap_.size() != pixels) {
    minimap_ = QPixmap(pixels);
    minimap_.setDevicePixelRatio(devicePixelRatioF());
    minimap_.fill(theme().base);
    QPainter small(&minimap_);
    small.setTransform(shrink);
    painter_->paint_outline(small, {{0, 0}, scene_->size});
  }
  painter.drawPixmap(frame.topLeft(), minimap_);
  painter.setPen(theme().line);
  painter.setBrush(Qt::NoBrush);
  painter.drawRect(frame);
  QRectF window = shrink.mapRect(visible_area()).translated(frame.topLeft());
  window.setHeight(std::max(window.height(), 3.0));
  QColor veil = theme().accent;
  veil.setAlpha(36);
  painter.setPen(theme().accent);
  painter.setBrush(veil);
  painter.drawRect(window & frame);
}

void GraphView::paintEvent(QPaintEvent*) {
  QPainter painter(this);
  painter.fillRect(rect(), theme().base);
  if (!painter_) return;
  painter.save();
  painter.scale(scale_, scale_);
  painter.translate(-corner_);
  painter_->paint(painter, visible_area());
  painter.restore();
  paint_minimap(painter);
}

void GraphView::resizeEvent(QResizeEvent* event) {
  if (event->oldSize().isValid()) move_to(corner_ - QPointF(width() - event->oldSize().width(), 0) / scale_ / 2);
}

Subject GraphView::subject_at(QPointF point) const {
  if (!scene_ || minimap().contains(point)) return {};
  const Box* box = scene_->box_at(to_scene(point));
  if (box && box->chip >= 0) return scene_->subject(*box);
  const Route* route = scene_->route_at(to_scene(point), 6 / scale_);
  if (route && (!box || box->open || route->in_hull)) return scene_->nesting->diagram.wires[route->wire].subject;
  return box ? scene_->subject(*box) : Subject();
}

bool GraphView::event(QEvent* event) {
  if (event->type() == QEvent::PaletteChange) restyle();
  if (event->type() == QEvent::NativeGesture) {
    const auto* gesture = static_cast<QNativeGestureEvent*>(event);
    if (gesture->gestureType() == Qt::ZoomNativeGesture) zoom_at(gesture->position(), scale_ * (1 + gesture->value()));
  }
  if (event->type() != QEvent::ToolTip) return QWidget::event(event);
  const auto* help = static_cast<QHelpEvent*>(event);
  const Subject subject = make_ ? Subject() : subject_at(help->pos());
  QToolTip::showText(help->globalPos(), subject ? tooltip_text(tooltip(subject)) : QString(), this);
  return true;
}

void GraphView::mousePressEvent(QMouseEvent* event) {
  if (event->button() == Qt::RightButton) return;
  drag_ = {.start = event->position(), .corner = corner_, .on_minimap = minimap().contains(event->position())};
  mouseMoveEvent(event);
}

void GraphView::mouseMoveEvent(QMouseEvent* event) {
  if (!drag_) return setCursor(subject_at(event->position()) ? Qt::PointingHandCursor : Qt::ArrowCursor);
  if (const QRectF frame = minimap(); drag_->on_minimap && !frame.isEmpty()) {
    const QPointF inside = event->position() - frame.topLeft();
    const bool fits = scene_->size.width() * scale_ < width();
    const QPointF target(fits ? visible_area().center().x() : inside.x() / frame.width() * scene_->size.width(),
                         inside.y() / frame.height() * scene_->size.height());
    drag_->moved = true;
    return move_to(target - QRectF(rect()).center() / scale_);
  }
  const QPointF shift = event->position() - drag_->start;
  drag_->moved |= shift.manhattanLength() >= QApplication::startDragDistance() / 2.0;
  if (!drag_->moved) return;
  setCursor(Qt::ClosedHandCursor);
  move_to(drag_->corner - shift / scale_);
}

void GraphView::mouseReleaseEvent(QMouseEvent* event) {
  const std::optional<Drag> drag = std::exchange(drag_, std::nullopt);
  unsetCursor();
  // While another diagram is on its way, this one's subjects may mean something else.
  if (!drag || drag->moved || event->button() != Qt::LeftButton || !scene_ || make_) return;
  const Subject subject = subject_at(event->position());
  const QPointF point = to_scene(event->position());
  const Box* box = subject ? nullptr : scene_->box_at(point);
  if (box && (!box->open || point.y() < box->rect.top() + Lettering::header)) return toggle(*box);
  on_selected(subject);
}

/// The first click has done all that there is to do, and a second would close the scope that it opened.
void GraphView::mouseDoubleClickEvent(QMouseEvent*) {}

void GraphView::contextMenuEvent(QContextMenuEvent* event) {
  if (!make_) on_menu(subject_at(event->pos()), event->globalPos());
}

void GraphView::wheelEvent(QWheelEvent* event) {
  if (event->modifiers() & Qt::ControlModifier) {
    return zoom_at(event->position(), scale_ * std::pow(1.2, event->angleDelta().y() / 120.0));
  }
  const QPointF shift = event->pixelDelta().isNull() ? event->angleDelta() : event->pixelDelta();
  move_to(corner_ - (event->modifiers() & Qt::ShiftModifier ? shift.transposed() : shift) / scale_);
}

void GraphView::keyPressEvent(QKeyEvent* event) {
  const auto pan = [&](double x, double y) { move_to(corner_ + QPointF(x, y) / scale_); };
  switch (event->key()) {
    case Qt::Key_Left: return pan(-80, 0);
    case Qt::Key_Right: return pan(80, 0);
    case Qt::Key_Up: return pan(0, -80);
    case Qt::Key_Down: return pan(0, 80);
    case Qt::Key_PageUp: return pan(0, -0.9 * height());
    case Qt::Key_PageDown: return pan(0, 0.9 * height());
    case Qt::Key_Home: return pan(0, -HUGE_VAL);
    case Qt::Key_End: return pan(0, HUGE_VAL);
    case Qt::Key_Escape: return on_selected({});
    default: QWidget::keyPressEvent(event);
  }
}

}  // namespace weft::workbench
