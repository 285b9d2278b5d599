#pragma once

#include <Qsci/qsciscintilla.h>

namespace weft::workbench {

/// Highlights Weft Script, its IR, and the C++ and CUDA that are generated from it.
class CodeView : public QsciScintilla {
 public:
  enum class Language : uint8_t { cpp, script };

  explicit CodeView(const QString& name);
  /// It stays scrolled as it is if the text is the same.
  void show_code(const QString& code, Language language);
  /// Counted from 1.
  void show_line(int line);

  /// Selects the first match from the selection on, or with `next`, after it. The search wraps around.
  void find_text(const QString& text, bool next);

  void allow_editing();
  void on_edited(std::function<void()> listener);
  /// Replaces the mark. Line 0 stands for no mistake.
  void mark_mistake(int line, int column, const QString& cause);

 protected:
  void changeEvent(QEvent* event) override;

 private:
  void restyle();

  QsciLexer* cpp_;
  QsciLexer* script_;
};

}  // namespace weft::workbench
