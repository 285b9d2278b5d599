#include "script/lexer.h"

#include <algorithm>
#include <array>

namespace weft::script {
namespace {

constexpr std::array<std::string_view, 10> long_symbols = {"...", "==", "!=", "<=", ">=", "<<", ">>", "+=", "-=", "*="};
constexpr std::string_view singles = "()[]{}+-*/%&|^<>=?:,.";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

class Lexer {
 public:
  Lexer(std::string_view source, Location start, bool whole_bodies)
      : rest_(source), here_(std::move(start)), whole_bodies_(whole_bodies) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) step();
    take(TokenKind::end_of_file, 0);
    return std::move(tokens_);
  }

 private:
  void step() {
    const char c = rest_.front();
    if (c == ' ' || c == '\t' || c == '\r') return skip(1);
    if (c == '#') return skip(std::min(rest_.find('\n'), rest_.size()));
    if (c == '\n') return line_break();
    if (c == ';') return take(TokenKind::end_of_statement, 1);
    if (c == '"') return text();
    if (c == '{' && whole_bodies_) return body();
    if (is_digit(c)) return number();
    if (is_letter(c)) return take(TokenKind::word, end_of_word(0));
    symbol();
  }

  char at(size_t position) const { return position < rest_.size() ? rest_[position] : '\0'; }

  size_t end_of_word(size_t position) const {
    while (is_letter(at(position)) || is_digit(at(position))) ++position;
    return position;
  }

  void skip(size_t length) {
    rest_.remove_prefix(length);
    here_.column += static_cast<int>(length);
  }

  void take(TokenKind kind, size_t length) {
    tokens_.push_back({kind, rest_.substr(0, length), here_});
    skip(length);
  }

  bool statement_goes_on() const {
    if (open_brackets_ > 0 || tokens_.empty()) return true;
    const Token& last = tokens_.back();
    if (last.kind == TokenKind::word) return last.text == "and" || last.text == "or" || last.text == "not";
    return last.kind == TokenKind::symbol && last.text != ")" && last.text != "]" && last.text != "}";
  }

  void line_break() {
    if (!statement_goes_on()) take(TokenKind::end_of_statement, 0);
    rest_.remove_prefix(1);
    ++here_.line;
    here_.column = 1;
  }

  void text() {
    const size_t end = rest_.find_first_of("\"\n", 1);
    if (at(end) != '"') fail_at(here_, "this text has no closing quote");
    tokens_.push_back({TokenKind::text, rest_.substr(1, end - 1), here_});
    skip(end + 1);
  }

  void body() {
    size_t end = 1;
    for (int depth = 1; depth > 0; ++end) {
      if (end >= rest_.size()) fail_at(here_, "this `{{` has no closing `}}`");
      const char c = rest_[end];
      if (c == '#' || c == '"') end = std::min(rest_.find(c == '#' ? '\n' : '"', end + 1), rest_.size());
      if (c == '{') ++depth;
      if (c == '}') --depth;
    }
    const std::string_view text = rest_.substr(0, end);
    take(TokenKind::body, end);
    if (const size_t last_break = text.rfind('\n'); last_break != std::string_view::npos) {
      here_.line += static_cast<int>(std::ranges::count(text, '\n'));
      here_.column = static_cast<int>(end - last_break);
    }
  }

  // Takes all that could belong to a number; the parser finds out whether it is one.
  void number() {
    size_t end = end_of_word(0);
    if (rest_.starts_with("0x")) return take(TokenKind::integer, end);
    if (at(end) == '.') end = end_of_word(end + 1);
    if ((at(end - 1) == 'e' || at(end - 1) == 'E') && (at(end) == '-' || at(end) == '+')) end = end_of_word(end + 1);
    const bool real = rest_.substr(0, end).find_first_of(".eE") != std::string_view::npos;
    take(real ? TokenKind::real : TokenKind::integer, end);
  }

  void symbol() {
    for (const std::string_view text : long_symbols) {
      if (rest_.starts_with(text)) return take(TokenKind::symbol, text.size());
    }
    const char c = rest_.front();
    if (singles.find(c) == std::string_view::npos) {
      if (c > ' ' && c <= '~') fail_at(here_, "`{}` has no meaning in Weft Script", c);
      fail_at(here_, "the byte {:#04x} may stand only in a comment or in quotes", static_cast<unsigned char>(c));
    }
    if (c == '(' || c == '[') ++open_brackets_;
    if (c == ')' || c == ']') --open_brackets_;
    take(TokenKind::symbol, 1);
  }

  std::string_view rest_;
  Location here_;
  bool whole_bodies_;
  int open_brackets_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

void throw_script_error(const Location& location, fmt::string_view format, fmt::format_args arguments) {
  throw ScriptError(location, fmt::vformat(format, arguments));
}

std::vector<Token> tokenize(std::string_view source, const Location& start, bool whole_bodies) {
  return Lexer(source, start, whole_bodies).run();
}

}  // namespace weft::script
