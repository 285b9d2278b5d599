#pragma once

#include <QBoxLayout>
#include <QComboBox>
#include <QLabel>
#include <QPushButton>
#include <QSplitter>

#include "theme.h"

// Small widgets and layouts that the panels are made of. All show text as plain text.

namespace weft::workbench {

/// One line that gives way in its middle, and has all of its text as a tooltip.
class ElidedLabel : public QLabel {
 public:
  ElidedLabel();
  void set_tone(Tone tone);

 protected:
  bool event(QEvent* event) override;
  void paintEvent(QPaintEvent* event) override;

 private:
  Tone tone_ = Tone::normal;
};

/// Says what to do next, in the middle of a panel that has nothing to show.
QLabel* make_hint();
QPushButton* make_button(const QString& text, const QString& tooltip, std::function<void()> action);
/// `action` runs only when the user chooses.
QComboBox* make_choice(const QString& name, const QStringList& options, std::function<void(int)> action);
/// Leaves an open list alone if nothing changed.
void set_options(QComboBox& box, const QStringList& options, int current);

/// Without margins.
QVBoxLayout* column(std::initializer_list<QWidget*> widgets);
/// A strip of controls. Null stands for the space that is left over.
QWidget* control_row(std::initializer_list<QWidget*> widgets);
/// `controls` above `content`.
QWidget* headed(QWidget* controls, QWidget* content);
/// `left` gets `share` of the width.
QSplitter* side_by_side(QWidget* left, QWidget* right, double share);

/// Each returns an empty string if the user cancels. They start where the last of them ended.
std::string ask_file_to_open(QWidget* parent, const QString& title, const QString& filter);
std::string ask_folder(QWidget* parent, const QString& title);
/// The result ends in the extension of one of `filters`, each of the form "Name (*.extension)".
std::string ask_file_to_save(QWidget* parent, const QString& title, const QString& suggestion,
                             const QStringList& filters);

}  // namespace weft::workbench
