#include "script/term_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace weft::script {
namespace {

using ir::Op;
using Kind = Term::Kind;

constexpr int max_nesting = 100;

constexpr std::array<std::string_view, 13> reserved = {"and",    "else", "fn",  "for", "if",     "import", "in",
                                                       "kernel", "let",  "not", "or",  "return", "var"};

struct Operator {
  std::string_view text;
  int level;
  Op op;
  bool swapped = false;
};

constexpr int not_level = 3;
constexpr int comparison_level = 4;
constexpr auto operators = std::to_array<Operator>({
    {"or", 1, Op::logical_or},
    {"and", 2, Op::logical_and},
    {"==", comparison_level, Op::equal},
    {"!=", comparison_level, Op::not_equal},
    {"<", comparison_level, Op::less},
    {"<=", comparison_level, Op::less_equal},
    {">", comparison_level, Op::less, true},
    {">=", comparison_level, Op::less_equal, true},
    {"|", 5, Op::bit_or},
    {"^", 6, Op::bit_xor},
    {"&", 7, Op::bit_and},
    {"<<", 8, Op::shift_left},
    {">>", 8, Op::shift_right},
    {"+", 9, Op::add},
    {"-", 9, Op::sub},
    {"*", 10, Op::mul},
    {"/", 10, Op::div},
    {"%", 10, Op::rem},
});

constexpr auto reductions = std::to_array<std::pair<std::string_view, Op>>(
    {{"sum", Op::add}, {"product", Op::mul}, {"min", Op::min}, {"max", Op::max}});

template <class... Terms>
Term make_operation(Kind kind, const Location& location, Op op, Terms... operands) {
  std::vector<Term> parts;
  (parts.push_back(std::move(operands)), ...);
  Term term = make_term(kind, location, std::move(parts));
  term.op = op;
  return term;
}

}  // namespace

Term make_term(Kind kind, const Location& location, std::vector<Term> parts) {
  Term term{.kind = kind, .location = location, .parts = std::move(parts)};
  for (const Term& part : term.parts) term.height = std::max(term.height, part.height + 1);
  if (term.height > max_nesting) fail_at(location, "this expression is nested more than {} deep", max_nesting);
  return term;
}

TermParser::Nesting::Nesting(TermParser& parser) : parser_(parser) {
  if (++parser.depth_ > max_nesting) fail_at(parser.peek().location, "this is nested more than {} deep", max_nesting);
}

const Token& TermParser::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool TermParser::sees(std::string_view text, size_t ahead) const {
  return peek(ahead).kind != TokenKind::text && peek(ahead).text == text;
}

bool TermParser::accept(std::string_view text) {
  if (!sees(text)) return false;
  next();
  return true;
}

void TermParser::expect(std::string_view text) {
  if (!accept(text)) fail_expecting(fmt::format("`{}`", text));
}

void TermParser::fail_expecting(std::string_view what) const {
  const Token& token = peek();
  switch (token.kind) {
    case TokenKind::end_of_file: fail_at(token.location, "expected {}, but the text ends", what);
    case TokenKind::end_of_statement: fail_at(token.location, "expected {}, but the statement ends", what);
    case TokenKind::text: fail_at(token.location, "expected {}, but found a text in quotes", what);
    default: fail_at(token.location, "expected {}, but found `{}`", what, token.text);
  }
}

std::string TermParser::name() {
  if (peek().kind != TokenKind::word || std::ranges::count(reserved, peek().text) > 0) fail_expecting("a name");
  return std::string(next().text);
}

Term TermParser::name_term() {
  Term term = make_term(Kind::name, peek().location);
  term.text = name();
  return term;
}

Term TermParser::term() {
  const Nesting nesting(*this);
  Term condition = operation(1);
  if (!sees("?")) return condition;
  const Location& location = next().location;
  Term if_true = term();
  expect(":");
  return make_operation(Kind::choice, location, Op::select, std::move(condition), std::move(if_true), term());
}

std::vector<Term> TermParser::terms_until(std::string_view closing) {
  std::vector<Term> terms;
  while (!accept(closing)) {
    terms.push_back(term());
    if (!sees(closing) && !accept(",")) fail_expecting(fmt::format("`,` or `{}`", closing));
  }
  return terms;
}

// Precedence climbing: reads operators of level `loosest` and tighter.
Term TermParser::operation(int loosest) {
  Term left;
  if (loosest <= not_level && sees("not")) {
    const Nesting nesting(*this);
    const Location& location = next().location;
    left = make_operation(Kind::unary, location, Op::logical_not, operation(not_level));
  } else {
    left = prefixed();
  }
  for (int previous = 0;;) {
    const auto* found = std::ranges::find_if(operators, [&](const Operator& entry) { return sees(entry.text); });
    if (found == operators.end() || found->level < loosest) return left;
    const Location& location = next().location;
    if (found->level == comparison_level && previous == comparison_level) {
      fail_at(location, "comparisons do not chain: join them with `and`");
    }
    left = make_operation(Kind::binary, location, found->op, std::move(left), operation(found->level + 1));
    left.swapped = found->swapped;
    previous = found->level;
  }
}

Term TermParser::prefixed() {
  if (!sees("-") && !sees("&")) return suffixed();
  const Nesting nesting(*this);
  const Token& token = next();
  if (token.text == "-") return make_operation(Kind::unary, token.location, Op::neg, prefixed());
  return make_operation(Kind::address, token.location, Op::address, suffixed());
}

Term TermParser::suffixed() {
  const Location& location = peek().location;
  Term result = primary();
  while (true) {
    if (accept(".")) {
      result = make_operation(Kind::member, location, Op::constant, std::move(result));
      result.text = name();
    } else if (sees("(") || sees("[")) {
      const bool call = next().text == "(";
      std::vector<Term> parts = terms_until(call ? ")" : "]");
      parts.insert(parts.begin(), std::move(result));
      result = make_term(call ? Kind::call : Kind::element, location, std::move(parts));
    } else {
      return result;
    }
  }
}

Term TermParser::primary() {
  const Token& token = peek();
  if (token.kind == TokenKind::integer || token.kind == TokenKind::real) return number();
  if (sees("(", 1) && sees(":", 3)) {
    for (const auto& [word, combine] : reductions) {
      if (!accept(word)) continue;
      expect("(");
      return reduction(combine);
    }
  }
  if (token.kind == TokenKind::word && std::ranges::count(reserved, token.text) == 0) return name_term();
  if (accept("[")) return make_term(Kind::list, token.location, terms_until("]"));
  if (!accept("(")) fail_expecting("a value");
  Term inner = term();
  expect(")");
  return inner;
}

// Reads `i: H, j: W, value)`.
Term TermParser::reduction(Op combine) {
  const Nesting nesting(*this);
  const Location& location = peek().location;
  std::string counter = name();
  expect(":");
  Term extent = term();
  expect(",");
  const bool innermost = !sees(":", 1);
  Term result =
      make_operation(Kind::reduction, location, combine, std::move(extent), innermost ? term() : reduction(combine));
  result.text = std::move(counter);
  if (innermost) expect(")");
  return result;
}

Term TermParser::number() {
  const Token& token = next();
  const char* begin = token.text.data();
  const char* end = begin + token.text.size();
  Term term = make_term(token.kind == TokenKind::real ? Kind::real : Kind::integer, token.location);
  std::from_chars_result result{};
  if (token.kind == TokenKind::real) {
    double value = 0;
    result = std::from_chars(begin, end, value);
    term.number.real = value;
  } else if (token.text.starts_with("0x")) {
    uint64_t bits = 0;
    result = std::from_chars(begin + 2, end, bits, 16);
    term.number.integer = static_cast<int64_t>(bits);
  } else {
    result = std::from_chars(begin, end, term.number.integer);
  }
  if (result.ec == std::errc::result_out_of_range) fail_at(token.location, "{} does not fit in 64 bits", token.text);
  if (result.ec != std::errc() || result.ptr != end) fail_at(token.location, "`{}` is not a number", token.text);
  return term;
}

Term TermParser::message() {
  if (peek().kind != TokenKind::text) fail_expecting("a reason in quotes");
  const Token& token = next();
  std::vector<Term> parts;
  for (size_t start = 0; start < token.text.size();) {
    const size_t open = token.text.find('{', start);
    parts.push_back(make_term(Kind::text, token.location));
    parts.back().text = token.text.substr(start, open - start);
    if (open == std::string_view::npos) break;

    Location location = token.location;
    location.column += static_cast<int>(open) + 2;
    const size_t close = token.text.find('}', open);
    if (close == std::string_view::npos) fail_at(location, "this value has no closing `}}`");
    TermParser inner(token.text.substr(open + 1, close - open), location);
    parts.push_back(inner.term());
    inner.expect("}");
    start = close + 1;
  }
  return make_term(Kind::message, token.location, std::move(parts));
}

}  // namespace weft::script
