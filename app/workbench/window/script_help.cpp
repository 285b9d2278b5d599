#include "window/script_help.h"

#include <QRegularExpression>

#include "format.h"
#include "script/comments.h"
#include "support/embedded.h"

namespace weft {
std::span<const EmbeddedFile> manual_files();
}

namespace weft::workbench {
namespace {

QString plain(QString markdown) {
  static const QRegularExpression link(R"(\[([^\]]*)\]\([^)]*\))");
  return markdown.replace(link, "\\1").remove('`').simplified();
}

/// Gives a meaning to each word that a piece of code in `text` calls, and to the word that it is or begins with.
void add_words(const QString& text, const QString& help, bool statements, Vocabulary& vocabulary) {
  static const QRegularExpression code("`([^`]+)`");
  static const QRegularExpression in_statement(R"(^[a-z_]\w+|\b[a-z_]\w+(?=\())");
  static const QRegularExpression in_prose(R"(^[a-z_]\w\w+$|\b[a-z_]\w+(?=\())");
  for (const QRegularExpressionMatch& piece : code.globalMatch(text)) {
    for (const QRegularExpressionMatch& word : (statements ? in_statement : in_prose).globalMatch(piece.captured(1))) {
      vocabulary.try_emplace(word.captured(), Meaning{piece.captured(1), plain(help)});
    }
  }
}

}  // namespace

QString script_manual() { return to_text(std::string(manual_files()[0].content)); }

Vocabulary language_vocabulary() {
  static const QRegularExpression row(R"(^\| (`.*?) \| (.*) \|$)", QRegularExpression::MultilineOption);
  static const QRegularExpression paragraph_end(R"(\n\n|\n- )");
  // An intrinsic's constant arguments are in italics, between pieces of code.
  const QString reference = script_manual().section("## Files and values", 1).remove("`*`");
  Vocabulary vocabulary;
  for (const QRegularExpressionMatch& cells : row.globalMatch(reference))
    add_words(cells.captured(1), cells.captured(2), true, vocabulary);
  for (const QString& paragraph : reference.split(paragraph_end)) {
    if (!paragraph.startsWith('|') && !paragraph.startsWith("```")) add_words(paragraph, paragraph, false, vocabulary);
  }
  return vocabulary;
}

Vocabulary vocabulary_of(const script::Registry& registry, const std::string& file) {
  Vocabulary vocabulary = language_vocabulary();
  for (const script::Definition& definition : script::definitions_in(registry, file)) {
    vocabulary[to_text(definition.name)] = {to_text(definition.signature), plain(to_text(definition.comment))};
  }
  return vocabulary;
}

}  // namespace weft::workbench
