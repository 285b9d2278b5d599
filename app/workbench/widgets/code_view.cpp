#include "widgets/code_view.h"

#include <QApplication>
#include <QFontDatabase>
#include <QKeyEvent>
#include <QRegularExpression>
#include <set>

#include "theme.h"

namespace weft::workbench {
namespace {

constexpr int mistake_indicator = 8;
constexpr int mistake_style = 200;

/// One of Scintilla's lexers, with other words.
template <class Base>
class Lexer : public Base {
 public:
  Lexer(QObject* parent, const char* keywords, const char* types) : Base(parent), words_{keywords, types} {}

  const char* keywords(int set) const override { return set == 1 || set == 2 ? words_[set - 1] : nullptr; }

 private:
  std::array<const char*, 2> words_;
};

QsciLexer* make_cpp_lexer(QObject* parent) {
  return new Lexer<QsciLexerCPP>(
      parent,
      "for while if else return const constexpr static inline extern struct using typedef template typename auto asm "
      "volatile true false __global__ __device__ __shared__ __launch_bounds__ __restrict__ __forceinline__",
      "void bool char short int long unsigned float double int32_t int64_t uint8_t uint16_t uint32_t uint64_t");
}

/// Weft Script's comments, strings and numbers are Python's.
QsciLexer* make_script_lexer(QObject* parent) {
  return new Lexer<QsciLexerPython>(
      parent,
      "kernel operator fn import tune require cost launch shared global register pack let var for in out on if else "
      "return "
      "with and or not strided align true false",
      "spatial repeat range unroll each vector bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 index");
}

}  // namespace

class CodeView::Completer : public QsciAbstractAPIs {
 public:
  explicit Completer(const CodeView& view) : QsciAbstractAPIs(view.script_), view_(view) {}

  void updateAutoCompletionList(const QStringList& context, QStringList& list) override {
    static const QRegularExpression identifier("#.*|\\b([A-Za-z_]\\w{2,})");
    if (context.isEmpty() || view_.line_before_cursor().contains('#')) return;
    std::set<QString> words;
    for (const auto& [word, meaning] : view_.vocabulary_) words.insert(word);
    for (const QRegularExpressionMatch& match : identifier.globalMatch(view_.text())) words.insert(match.captured(1));
    for (const QString& word : words) {
      if (word.startsWith(context.back()) && word != context.back()) list << word;
    }
  }

  /// A line under the editor shows them instead.
  QStringList callTips(const QStringList&, int, CallTipsStyle, QList<int>&) override { return {}; }

 private:
  const CodeView& view_;
};

CodeView::CodeView(const QString& name)
    : cpp_(make_cpp_lexer(this)), script_(make_script_lexer(this)), assembly_(new Lexer<QsciLexerCPP>(this, "", "")) {
  setObjectName(name);
  setAccessibleName(name);
  setUtf8(true);
  setReadOnly(true);
  setFrameShape(QFrame::NoFrame);
  setLexer(cpp_);
  setMarginLineNumbers(0, true);
  setMarginWidth(1, 6);
  setCaretLineVisible(true);
  setScrollWidth(1);
  setScrollWidthTracking(true);
  restyle();
}

void CodeView::restyle() {
  const Theme& colours = theme();
  QFont fixed = QFontDatabase::systemFont(QFontDatabase::FixedFont);
  fixed.setPointSizeF(QApplication::font().pointSizeF());
  for (QsciLexer* styles : {cpp_, script_, assembly_}) {
    styles->setDefaultPaper(colours.base);
    styles->setDefaultColor(colours.text);
    styles->setFont(fixed);
    styles->setPaper(colours.base);
    styles->setColor(colours.text);
  }
  const auto colour = [this](const QColor& value, int in_cpp, int in_script) {
    cpp_->setColor(value, in_cpp);
    assembly_->setColor(value, in_cpp);
    script_->setColor(value, in_script);
  };
  colour(colours.muted, QsciLexerCPP::CommentLine, QsciLexerPython::Comment);
  colour(colours.muted, QsciLexerCPP::Comment, QsciLexerPython::Comment);
  colour(colours.muted, QsciLexerCPP::PreProcessor, QsciLexerPython::CommentBlock);
  colour(colours.accent, QsciLexerCPP::Keyword, QsciLexerPython::Keyword);
  colour(colours.hue(2).lighter(colours.dark ? 130 : 80), QsciLexerCPP::KeywordSet2,
         QsciLexerPython::HighlightedIdentifier);
  colour(colours.warning, QsciLexerCPP::Number, QsciLexerPython::Number);
  colour(colours.bad, QsciLexerCPP::DoubleQuotedString, QsciLexerPython::DoubleQuotedString);
  setMarginsFont(fixed);
  setMarginsBackgroundColor(colours.base);
  setMarginsForegroundColor(colours.edge);
  setMarginWidth(0, "00000");
  setCaretForegroundColor(colours.text);
  setCaretLineBackgroundColor(colours.tint(colours.accent, 0.08));
  setSelectionBackgroundColor(colours.tint(colours.accent, 0.3));
  resetSelectionForegroundColor();
}

void CodeView::changeEvent(QEvent* event) {
  QsciScintilla::changeEvent(event);
  if (event->type() == QEvent::PaletteChange && lexer()) restyle();
}

void CodeView::show_code(const QString& code, Language language) {
  if (QsciLexer* wanted = language == Language::cpp      ? cpp_
                          : language == Language::script ? script_
                                                         : assembly_;
      wanted != lexer()) {
    setLexer(wanted);
    restyle();
  }
  if (code != text()) setText(code);
}

void CodeView::allow_editing() {
  setReadOnly(false);
  setModified(false);
  setAutoIndent(true);
  setIndentationsUseTabs(false);
  setTabWidth(2);
  setAnnotationDisplay(AnnotationBoxed);
  indicatorDefine(SquiggleIndicator, mistake_indicator);
  script_->setAPIs(new Completer(*this));
  setAutoCompletionSource(AcsAPIs);
  setAutoCompletionThreshold(3);
}

void CodeView::set_vocabulary(Vocabulary vocabulary) { vocabulary_ = std::move(vocabulary); }

void CodeView::keyPressEvent(QKeyEvent* event) {
  const bool asks = !isReadOnly() && event->keyCombination() == (Qt::CTRL | Qt::Key_Space);
  asks ? autoCompleteFromAPIs() : QsciScintilla::keyPressEvent(event);
}

QString CodeView::line_before_cursor() const {
  int line = 0;
  int column = 0;
  getCursorPosition(&line, &column);
  return text(line).left(column);
}

const Meaning* CodeView::meaning_at_cursor() const {
  static const QRegularExpression closed("\\([^()]*\\)");
  static const QRegularExpression call("(\\w+)\\([^(]*$");
  int line = 0;
  int column = 0;
  getCursorPosition(&line, &column);
  QString before = line_before_cursor();
  if (before.contains('#')) return nullptr;
  while (before.contains(closed)) before.remove(closed);
  for (const QString& word :
       {wordAtLineIndex(line, column), call.match(before).captured(1), before.simplified().section(' ', 0, 0)}) {
    if (const auto found = vocabulary_.find(word); found != vocabulary_.end()) return &found->second;
  }
  return nullptr;
}

void CodeView::on_cursor_moved(std::function<void()> listener) {
  connect(this, &QsciScintilla::cursorPositionChanged, this, std::move(listener));
}

void CodeView::on_edited(std::function<void()> listener) {
  connect(this, &QsciScintilla::textChanged, this, std::move(listener));
}

void CodeView::mark_mistake(int line, int column, const QString& cause) {
  clearAnnotations();
  clearIndicatorRange(0, 0, lines(), 0, mistake_indicator);
  if (line < 1) return;
  setIndicatorForegroundColor(theme().bad, mistake_indicator);
  fillIndicatorRange(line - 1, column - 1, line - 1, static_cast<int>(text(line - 1).size()), mistake_indicator);
  annotate(line - 1, QString(column - 1, ' ') + "^ " + cause,
           QsciStyle(mistake_style, "mistake", theme().bad, theme().tint(theme().bad, 0.1), lexer()->font(0)));
}

void CodeView::show_line(int line) {
  setCursorPosition(line - 1, 0);
  setFirstVisibleLine(std::max(line - 4, 0));
}

void CodeView::find_text(const QString& text, bool next) {
  int line = 0;
  int column = 0;
  lineIndexFromPosition(static_cast<int>(SendScintilla(next ? SCI_GETSELECTIONEND : SCI_GETSELECTIONSTART)), &line,
                        &column);
  findFirst(text, /*re=*/false, /*cs=*/false, /*wo=*/false, /*wrap=*/true, /*forward=*/true, line, column);
}

}  // namespace weft::workbench
