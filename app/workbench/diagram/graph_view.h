#pragma once

#include <QWidget>

#include "diagram/paint.h"
#include "jobs.h"

namespace weft::workbench {

/// Shows a diagram, with pan, zoom, a minimap, and scopes that open and close. It lays out on another thread.
class GraphView : public QWidget {
 public:
  GraphView();

  std::function<void(const Subject&)> on_selected;
  std::function<void(const Subject&, QPoint global)> on_menu;
  std::function<QString(const Subject&)> tooltip;
  std::function<void(const Error&)> on_failure;

  /// `make` runs on another thread. The view keeps its place in the model as far as it can.
  void show_diagram(std::function<Diagram()> make);
  /// Forgets the diagram, and the place in it.
  void clear();
  void set_shading(Shading shading);
  /// Brings what is selected into view, opening the scopes that hide it.
  void reveal_selection();

  void set_all_open(bool open);
  void zoom_by(double factor);
  void zoom_to_fit();

  bool busy() const { return jobs_.busy(); }
  /// Null until a diagram is laid out.
  const std::shared_ptr<const Scene>& scene() const { return scene_; }
  QPointF to_view(QPointF point) const { return (point - corner_) * scale_; }
  QPointF to_scene(QPointF point) const { return corner_ + point / scale_; }
  /// For a file: in the light theme, and with nothing selected.
  ScenePainter picture() const;

 protected:
  bool event(QEvent* event) override;
  void paintEvent(QPaintEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;
  void mousePressEvent(QMouseEvent* event) override;
  void mouseMoveEvent(QMouseEvent* event) override;
  void mouseReleaseEvent(QMouseEvent* event) override;
  void mouseDoubleClickEvent(QMouseEvent* event) override;
  void contextMenuEvent(QContextMenuEvent* event) override;
  void wheelEvent(QWheelEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;

 private:
  struct Drag {
    QPointF start;
    QPointF corner;
    bool moved = false;
    bool on_minimap = false;
  };

  void start_layout();
  void adopt(std::shared_ptr<const Scene> scene);
  /// Moves the view so that what the user looked at in `before` stays where it was.
  void keep_place(const Scene& before);
  /// Moves the view to where the model's work begins.
  void go_home();
  void restyle();
  void toggle(const Box& scope);
  QPointF without_waste(QPointF corner) const;
  void move_to(QPointF corner);
  void zoom_at(QPointF point, double scale);
  double fitting_scale() const;
  QRectF visible_area() const;
  QRectF minimap() const;
  void paint_minimap(QPainter& painter);
  Subject subject_at(QPointF point) const;

  Lettering lettering_;
  std::function<Diagram()> make_;  ///< Until its diagram has been laid out.
  Openness openness_;
  Shading shading_;
  std::shared_ptr<const Scene> scene_;
  std::optional<ScenePainter> painter_;
  QPixmap minimap_;
  QPointF corner_;       ///< The point of the scene at the view's top left.
  double home_top_ = 0;  ///< Where `go_home` left the corner.
  double scale_ = 1;
  std::optional<Drag> drag_;
  QString toggled_;  ///< The scope that is being opened or closed.
  bool revealing_ = false;
  Jobs jobs_;
};

}  // namespace weft::workbench
