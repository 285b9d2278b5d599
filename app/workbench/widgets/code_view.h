#pragma once

#include <Qsci/qsciscintilla.h>

namespace weft::workbench {

/// Highlights Weft Script, its IR, and the C++ and CUDA that are generated from it.
class CodeView : public QsciScintilla {
 public:
  explicit CodeView(const QString& name);
  /// It stays scrolled as it is if the text is the same.
  void show_code(const QString& code);
  /// Counted from 1.
  void show_line(int line);

 protected:
  void changeEvent(QEvent* event) override;

 private:
  void restyle();
};

}  // namespace weft::workbench
