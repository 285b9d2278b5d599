#pragma once

#include "script/lexer.h"
#include "script/syntax.h"

namespace weft::script {

/// A cursor over tokens that can read expressions.
class TermParser {
 public:
  TermParser(std::string_view source, const Location& start, bool whole_bodies = false)
      : tokens_(tokenize(source, start, whole_bodies)) {}

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }
  const Token& next();
  /// Whether a token is that word or symbol.
  bool sees(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  [[noreturn]] void fail_expecting(std::string_view what) const;

  /// A word that is not reserved.
  std::string name();
  Term name_term();
  Term term();
  /// Terms between commas, up to and with the `closing` bracket.
  std::vector<Term> terms_until(std::string_view closing);
  /// A text in quotes, with values in braces.
  Term message();

  /// Counts one level of nesting while it lives, and refuses too many.
  class Nesting {
   public:
    explicit Nesting(TermParser& parser);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --parser_.depth_; }

   private:
    TermParser& parser_;
  };

 private:
  Term operation(int loosest);
  Term prefixed();
  Term suffixed();
  Term primary();
  Term number();
  Term reduction(ir::Op combine);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

Term make_term(Term::Kind kind, const Location& location, std::vector<Term> parts = {});

}  // namespace weft::script
