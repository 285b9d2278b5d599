#pragma once

#include <vector>

#include "ir/op.h"
#include "script/location.h"

// The syntax tree of Weft Script.

namespace weft::script {

/// An expression. Each kind lists what its `parts` are.
struct Term {
  enum class Kind : uint8_t {
    integer,
    real,
    text,       ///< Literal text.
    message,    ///< The texts and values to join.
    name,       ///< `text`.
    member,     ///< The value whose member `text` is read.
    list,       ///< The elements.
    call,       ///< The function, then the arguments.
    element,    ///< The tensor or list, then the indices.
    address,    ///< An `element`, or the name of a `var`.
    unary,      ///< The operand of `op`.
    binary,     ///< The operands of `op`, which takes them in reverse if `swapped`, as for `>`.
    choice,     ///< The condition, and its two sides.
    reduction,  ///< The extent over which the name `text` runs, and the value that `op` combines.
  };

  Kind kind = Kind::integer;
  Location location;
  std::vector<Term> parts;
  std::string text;
  ir::Scalar number;
  ir::Op op = ir::Op::constant;
  bool swapped = false;
  int height = 1;  ///< Of the tree. The parser bounds it, so that walks may recurse.
};

struct Clause;

/// Statements in braces. Any thread may read them.
class Body {
 public:
  Body() = default;
  explicit Body(std::vector<Clause> clauses);
  /// From its text with the braces, which is parsed when the statements are first asked for.
  Body(std::string_view text, Location start);

  const std::vector<Clause>& clauses() const;

 private:
  struct Content;
  std::shared_ptr<Content> content_;
};

/// A statement. Each kind lists what its `names` and `terms` are.
struct Clause {
  enum class Kind : uint8_t {
    let,        ///< The names; the value.
    var,        ///< The name; the value, and the type if given.
    assign,     ///< No names; the target and the value. `op` combines them, unless it is `constant`.
    function,   ///< The name and the parameters.
    give_back,  ///< `return`, with or without a value.
    branch,     ///< No names; the condition.
    loop,       ///< The name; what it runs over.
    tasks,      ///< The coordinates, and last the slot (maybe empty); the mapping and the worker.
    registers,  ///< The name; the type, the list of extents, and the alignment if given.
    shared,     ///< Likewise.
    global,     ///< As `registers`.
    pack,       ///< The name and the coordinates; the type, the list of extents, and the body.
    tune,       ///< The name; the list.
    require,    ///< No names; the condition and the message.
    cost,       ///< No names; the estimate.
    launch,     ///< The name of each setting; the list of each one's arguments.
    perform,    ///< No names; a call.
  };

  Kind kind = Kind::perform;
  Location location;
  std::vector<std::string> names;
  std::vector<Term> terms;
  Body body;
  std::vector<Clause> otherwise;
  ir::Op op = ir::Op::constant;
};

struct ParameterSyntax {
  std::string name;
  bool output = false;
  bool strided = false;
  Term type;
  std::vector<Term> extents;
  bool flattens = false;  ///< The first extent is written `...R`, and stands for any number of leading dimensions.
};

struct AttributeSyntax {
  std::string name;
  Term value;  ///< Its default, or its type if it has none.
};

/// A `kernel`, or an `operator`, which is its own `form`.
struct KernelDefinition {
  Location location;
  std::string name;
  std::string form;
  std::vector<std::string> other_forms;
  bool gpu = false;
  std::vector<ParameterSyntax> parameters;
  std::vector<AttributeSyntax> attributes;
  Body body;
};

struct Import {
  Location location;
  std::string file;
};

/// A parsed file.
struct Module {
  std::string file;
  std::string source;
  std::vector<Import> imports;
  std::vector<Clause> definitions;  ///< Its `let`s and `fn`s.
  std::vector<KernelDefinition> kernels;
  std::vector<KernelDefinition> operators;
  bool built_in = false;
};

/// A file and all that it imports, each after its own imports.
using Modules = std::vector<std::shared_ptr<const Module>>;

struct KernelSyntax {
  Modules modules;
  const KernelDefinition* definition = nullptr;  ///< In the last of `modules`.
};

/// Throws a `ScriptError` at the first mistake.
Module parse(const std::string& file, const std::string& source);
/// A model runs few of the built-in functions and kernels, so this leaves each one's body for when it is needed.
Module parse_built_in(const std::string& file, const std::string& source);

}  // namespace weft::script
