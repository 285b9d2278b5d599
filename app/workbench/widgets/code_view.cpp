#include "widgets/code_view.h"

#include <Qsci/qscilexercpp.h>

#include <QEvent>
#include <QFontDatabase>

#include "theme.h"

namespace weft::workbench {
namespace {

class Lexer : public QsciLexerCPP {
 public:
  using QsciLexerCPP::QsciLexerCPP;

  const char* keywords(int set) const override {
    if (set == 1) {
      return "kernel operator fn import tune require cost launch grid block cluster shared register pack let var for "
             "in "
             "out on if else return const constexpr static inline extern struct using template typename auto asm "
             "volatile "
             "true false __global__ __device__ __shared__ __launch_bounds__ __restrict__ __forceinline__";
    }
    if (set != 2) return nullptr;
    return "spatial repeat void bool char short int long unsigned float double int32_t int64_t uint8_t uint16_t "
           "uint32_t uint64_t i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 index";
  }
};

}  // namespace

CodeView::CodeView(const QString& name) {
  setObjectName(name);
  setAccessibleName(name);
  setUtf8(true);
  setReadOnly(true);
  setFrameShape(QFrame::NoFrame);
  setLexer(new Lexer(this));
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
  fixed.setPointSizeF(font().pointSizeF());
  QsciLexer& styles = *lexer();
  styles.setDefaultPaper(colours.base);
  styles.setDefaultColor(colours.text);
  styles.setFont(fixed);
  styles.setPaper(colours.base);
  styles.setColor(colours.text);
  for (int style : {Lexer::Comment, Lexer::CommentLine, Lexer::CommentDoc, Lexer::CommentLineDoc}) {
    styles.setColor(colours.muted, style);
  }
  styles.setColor(colours.accent, Lexer::Keyword);
  styles.setColor(colours.dark ? colours.hue(2).lighter(130) : colours.hue(2).darker(125), Lexer::KeywordSet2);
  styles.setColor(colours.warning, Lexer::Number);
  styles.setColor(colours.bad, Lexer::DoubleQuotedString);
  styles.setColor(colours.bad, Lexer::PreProcessor);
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

void CodeView::show_code(const QString& code) {
  if (code != text()) setText(code);
}

void CodeView::show_line(int line) {
  setCursorPosition(line - 1, 0);
  setFirstVisibleLine(std::max(line - 4, 0));
}

}  // namespace weft::workbench
