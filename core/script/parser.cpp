#include <algorithm>
#include <mutex>

#include "script/term_parser.h"

namespace weft::script {
namespace {

using Kind = Clause::Kind;

constexpr size_t max_source_bytes = size_t{1} << 20;

class Parser : private TermParser {
 public:
  using TermParser::TermParser;

  void read(Module& module) {
    while (skip_breaks(), peek().kind != TokenKind::end_of_file) {
      const Location& location = peek().location;
      if (accept("import")) {
        if (peek().kind != TokenKind::text) fail_expecting("a file's name in quotes");
        module.imports.push_back({location, std::string(next().text)});
      } else if (accept("kernel")) {
        module.kernels.push_back(kernel(location));
      } else if (accept("operator")) {
        module.operators.push_back(formula(location));
      } else if (sees("let") || sees("fn")) {
        module.definitions.push_back(clause());
      } else {
        fail_expecting("`import`, `let`, `fn`, `operator` or `kernel`");
      }
      end_statement();
    }
  }

  std::vector<Clause> block() {
    const Nesting nesting(*this);
    if (!accept_after_breaks("{")) fail_expecting("`{`");
    std::vector<Clause> clauses;
    while (skip_breaks(), !accept("}")) {
      if (peek().kind == TokenKind::end_of_file) fail_expecting("`}`");
      clauses.push_back(clause());
      end_statement();
    }
    return clauses;
  }

 private:
  void skip_breaks() {
    while (peek().kind == TokenKind::end_of_statement) next();
  }

  /// Takes `word` even from a later line, where no statement could begin with it.
  bool accept_after_breaks(std::string_view word) {
    size_t ahead = 0;
    while (peek(ahead).kind == TokenKind::end_of_statement) ++ahead;
    if (!sees(word, ahead)) return false;
    skip_breaks();
    return accept(word);
  }

  bool at_end_of_statement() const {
    return peek().kind == TokenKind::end_of_statement || peek().kind == TokenKind::end_of_file || sees("}");
  }

  void end_statement() const {
    if (!at_end_of_statement()) fail_expecting("the end of the statement");
  }

  /// Reads items between commas, up to and with the `closing` bracket.
  template <class Read>
  void items_until(std::string_view closing, const Read& read_item) {
    while (!accept(closing)) {
      read_item();
      if (!sees(closing) && !accept(",")) fail_expecting(fmt::format("`,` or `{}`", closing));
    }
  }

  KernelDefinition kernel(const Location& location) {
    KernelDefinition definition{.location = location, .name = name()};
    definition.parameters = parameters(true);
    if (!accept_after_breaks("for")) fail_expecting("`for` and the operator that the kernel computes");
    definition.form = qualified_name();
    while (accept(",")) definition.other_forms.push_back(qualified_name());
    expect("on");
    definition.gpu = accept("cuda");
    if (!definition.gpu && !accept("cpu")) fail_expecting("`cuda` or `cpu`");
    definition.body = body();
    return definition;
  }

  KernelDefinition formula(const Location& location) {
    KernelDefinition definition{.location = location, .name = qualified_name()};
    definition.form = definition.name;
    definition.parameters = parameters(false);
    for (bool more = accept_after_breaks("with"); more; more = accept(",")) {
      std::string attribute = name();
      if (!accept("=") && !accept(":")) fail_expecting("`=` and a default, or `:` and a type");
      definition.attributes.push_back({std::move(attribute), term()});
    }
    definition.body = body();
    return definition;
  }

  /// Words between dots, or any text in quotes.
  std::string qualified_name() {
    if (peek().kind == TokenKind::text) return std::string(next().text);
    std::string text = name();
    while (accept(".")) text += "." + name();
    return text;
  }

  std::vector<ParameterSyntax> parameters(bool of_kernel) {
    std::vector<ParameterSyntax> list;
    expect("(");
    items_until(")", [&] {
      const Location& location = peek().location;
      const bool after_output = !list.empty() && list.back().output;
      const ParameterSyntax& added = list.emplace_back(parameter());
      if (after_output && of_kernel) fail_at(location, "a kernel's one `out` operand comes last");
      if (after_output && !added.output) fail_at(location, "inputs come before outputs");
      if (added.flattens && of_kernel)
        fail_at(location, "a kernel sees the leading dimensions as one: leave out `...`");
      if (added.strided && !of_kernel) fail_at(location, "only a kernel's operand can be `strided`");
    });
    if (list.empty() || !list.back().output) fail_at(peek().location, "the last operand must be `out`");
    return list;
  }

  ParameterSyntax parameter() {
    ParameterSyntax result{.name = name()};
    expect(":");
    result.output = accept("out");
    if (!result.output && !accept("in")) fail_expecting("`in` or `out`");
    result.strided = accept("strided");
    result.type = name_term();
    expect("[");
    result.flattens = accept("...");
    const bool sees_name = peek().kind == TokenKind::word && (sees(",", 1) || sees("]", 1));
    if (result.flattens && !sees_name) fail_expecting("a name for the leading dimensions");
    result.extents = terms_until("]");
    return result;
  }

  Body body() {
    if (peek().kind != TokenKind::body) return Body(block());
    const Token& token = next();
    return {token.text, token.location};
  }

  Clause clause() {
    struct Form {
      std::string_view word;
      Kind kind;
      void (Parser::*read)(Clause&);
      bool declares = false;  ///< Its word is a keyword only before a name.
    };
    static constexpr Form forms[] = {
        {"let", Kind::let, &Parser::let},
        {"var", Kind::var, &Parser::var},
        {"fn", Kind::function, &Parser::function},
        {"return", Kind::give_back, &Parser::give_back},
        {"if", Kind::branch, &Parser::branch},
        {"for", Kind::loop, &Parser::loop},
        {"register", Kind::registers, &Parser::tensor, true},
        {"shared", Kind::shared, &Parser::tensor, true},
        {"global", Kind::global, &Parser::tensor, true},
        {"pack", Kind::pack, &Parser::pack, true},
        {"tune", Kind::tune, &Parser::tune, true},
        {"launch", Kind::launch, &Parser::launch, true},
        {"require", Kind::require, &Parser::require},
        {"cost", Kind::cost, &Parser::cost},
    };
    Clause result{.location = peek().location};
    for (const Form& form : forms) {
      if ((form.declares && peek(1).kind != TokenKind::word) || !accept(form.word)) continue;
      result.kind = form.kind;
      (this->*form.read)(result);
      return result;
    }
    assignment_or_call(result);
    return result;
  }

  void names(Clause& clause) {
    clause.names.push_back(name());
    while (accept(",")) clause.names.push_back(name());
  }

  void let(Clause& clause) {
    names(clause);
    expect("=");
    clause.terms.push_back(term());
  }

  void var(Clause& clause) {
    clause.names.push_back(name());
    if (accept(":")) clause.terms.push_back(term());
    expect("=");
    clause.terms.insert(clause.terms.begin(), term());
  }

  void function(Clause& clause) {
    clause.names.push_back(name());
    expect("(");
    items_until(")", [&] { clause.names.push_back(name()); });
    clause.body = body();
  }

  void give_back(Clause& clause) {
    if (!at_end_of_statement()) clause.terms.push_back(term());
  }

  void branch(Clause& clause) {
    const Nesting nesting(*this);
    clause.terms.push_back(term());
    clause.body = body();
    if (!accept_after_breaks("else")) return;
    if (sees("if")) {
      clause.otherwise.push_back(this->clause());
    } else {
      clause.otherwise = block();
    }
  }

  void loop(Clause& clause) {
    names(clause);
    expect("in");
    clause.terms.push_back(term());
    if (accept("on")) {
      clause.kind = Kind::tasks;
      clause.terms.push_back(term());
      clause.names.push_back(accept("with") ? name() : "");
    }
    clause.body = body();
  }

  void tensor_head(Clause& clause) {
    clause.names.push_back(name());
    expect(":");
    clause.terms.push_back(name_term());
    expect("[");
  }

  void tensor(Clause& clause) {
    tensor_head(clause);
    clause.terms.push_back(make_term(Term::Kind::list, clause.location, terms_until("]")));
    if (clause.kind == Kind::shared && accept("align")) clause.terms.push_back(term());
  }

  void pack(Clause& clause) {
    tensor_head(clause);
    std::vector<Term> extents;
    items_until("]", [&] {
      clause.names.push_back(name());
      expect(":");
      extents.push_back(term());
    });
    clause.terms.push_back(make_term(Term::Kind::list, clause.location, std::move(extents)));
    expect("=");
    clause.terms.push_back(term());
  }

  void tune(Clause& clause) {
    clause.names.push_back(name());
    expect("in");
    clause.terms.push_back(term());
  }

  void require(Clause& clause) {
    clause.terms.push_back(term());
    if (!accept(",")) fail_expecting("`,` and a reason in quotes");
    clause.terms.push_back(message());
  }

  void cost(Clause& clause) { clause.terms.push_back(term()); }

  void launch(Clause& clause) {
    if (!sees("grid")) fail_expecting("`grid`");
    while (sees("grid") || sees("block") || sees("cluster") || sees("min_blocks")) {
      const Token& setting = next();
      if (std::ranges::count(clause.names, setting.text) > 0) {
        fail_at(setting.location, "`{}` is given twice", setting.text);
      }
      clause.names.emplace_back(setting.text);
      expect("(");
      clause.terms.push_back(make_term(Term::Kind::list, setting.location, terms_until(")")));
      const size_t count = clause.terms.back().parts.size();
      const bool grid = setting.text == "grid";
      if (count == 0 || count > (grid ? 3 : 1)) {
        fail_at(setting.location, "`{}` takes {}", setting.text, grid ? "one to three extents" : "one number");
      }
    }
  }

  void assignment_or_call(Clause& clause) {
    static constexpr std::pair<std::string_view, ir::Op> assignments[] = {
        {"=", ir::Op::constant}, {"+=", ir::Op::add}, {"-=", ir::Op::sub}, {"*=", ir::Op::mul}};
    clause.terms.push_back(term());
    for (const auto& [symbol, op] : assignments) {
      if (!accept(symbol)) continue;
      clause.kind = Kind::assign;
      clause.op = op;
      clause.terms.push_back(term());
      return;
    }
    if (clause.terms.front().kind == Term::Kind::call) return;
    end_statement();
    fail_at(clause.location, "this value is not used; a line that goes on must end in an operator");
  }
};

}  // namespace

struct Body::Content {
  std::vector<Clause> clauses;
  std::string unparsed;
  Location start;
  std::once_flag parsed;
};

Body::Body(std::vector<Clause> clauses) : content_(std::make_shared<Content>()) {
  content_->clauses = std::move(clauses);
}

Body::Body(std::string_view text, Location start) : content_(std::make_shared<Content>()) {
  content_->unparsed = text;
  content_->start = std::move(start);
}

const std::vector<Clause>& Body::clauses() const {
  static const std::vector<Clause> none;
  if (!content_) return none;
  Content& content = *content_;
  if (!content.unparsed.empty())
    std::call_once(content.parsed, [&] { content.clauses = Parser(content.unparsed, content.start).block(); });
  return content.clauses;
}

Module parse_built_in(const std::string& file, const std::string& source) {
  Module module{.file = file, .source = source, .built_in = true};
  Parser(source, {std::make_shared<const std::string>(file)}, true).read(module);
  return module;
}

Module parse(const std::string& file, const std::string& source) {
  const Location start{std::make_shared<const std::string>(file)};
  if (source.size() > max_source_bytes) fail_at(start, "a script may have at most {} bytes", max_source_bytes);
  Module module{.file = file, .source = source};
  Parser(source, start).read(module);
  return module;
}

}  // namespace weft::script
