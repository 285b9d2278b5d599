#pragma once

#include <functional>
#include <map>

#include "widgets/scintilla.h"

namespace weft::workbench {

/// What a word of a language means.
struct Meaning {
  QString signature;
  QString help;
};

using Vocabulary = std::map<QString, Meaning>;

/// Highlights Weft Script, its IR, and the C++ and CUDA that are generated from it.
class CodeView : public QsciScintilla {
 public:
  enum class Language : uint8_t { cpp, script, assembly };

  explicit CodeView(const QString& name);
  /// It stays scrolled as it is if the text is the same.
  void show_code(const QString& code, Language language);
  /// Counted from 1.
  void show_line(int line);

  /// Selects the first match from the selection on, or with `next`, after it. The search wraps around.
  void find_text(const QString& text, bool next);

  void allow_editing();
  /// Its words, and those of the text, are offered as they are typed. Ctrl+Space asks for them.
  void set_vocabulary(Vocabulary vocabulary);
  /// Of the word at the cursor, else of the call or the statement that it is in; null if there is none.
  const Meaning* meaning_at_cursor() const;
  void on_cursor_moved(std::function<void()> listener);
  void on_edited(std::function<void()> listener);
  /// Replaces the mark. Line 0 stands for no mistake.
  void mark_mistake(int line, int column, const QString& cause);

 protected:
  void changeEvent(QEvent* event) override;
  void keyPressEvent(QKeyEvent* event) override;

 private:
  class Completer;

  void restyle();
  QString line_before_cursor() const;

  QsciLexer* cpp_;
  QsciLexer* script_;
  QsciLexer* assembly_;
  Vocabulary vocabulary_;
};

}  // namespace weft::workbench
