#pragma once

#include <unordered_map>

#include "script/attributes.h"
#include "script/emitter.h"
#include "script/formula.h"
#include "script/syntax.h"

namespace weft::script {

/// Runs a kernel's script: it computes all that is known at compile time, and hands the rest to an `Emitter`.
/// After an error it must not be used again.
class Elaborator {
 public:
  /// Picks among the options of a `tune`, by position.
  using Chooser = std::function<size_t(const std::string& name, const std::vector<int64_t>& options)>;

  Elaborator(const Template& schedule, const Problem& problem);
  /// `use` has the inputs, and the attributes that are given.
  Elaborator(const Formula& formula, const Problem& use);

  /// Runs up to `launch` for the next point of the tuning space, if there is one. All share a budget of steps.
  std::optional<Point> survey();
  /// Runs it all.
  Instance instantiate(const Chooser& chooser) &&;
  /// Runs a formula.
  Application apply() &&;
  Problem sample(DType type, const std::vector<int64_t>& sizes) &&;

 private:
  /// Thrown when there is no need to run further, with `point_` saying why.
  struct Stop {};
  using Values = std::vector<Value>;

  /// An attribute, as a formula declares it.
  struct Declaration {
    DType type = DType::index;  ///< Of its elements, if it is a list.
    bool list = false;
    const Term* length = nullptr;                    ///< Of a list that the node must give.
    std::optional<std::vector<ir::Expr>> otherwise;  ///< Its default.
  };

  // elaborator.cpp: a run, and names.
  void guarded(const std::function<void()>& action);
  void define_globals();
  void bind_parameters();
  void match(const ParameterSyntax& parameter, DType type, const ir::Shape& shape);
  void match(const Term& pattern, const Value& actual, const std::string& what);
  void run(const Chooser& chooser);
  void step();
  /// Ends the run. In a survey it returns, and the caller must do nothing more.
  void stop(std::string rejection);
  bool is_leaving() const { return returned_ || stopped_; }
  const Value* find(std::string_view name) const;
  void define(std::string_view name, Value value);

  // survey.cpp
  bool backtrack();
  void execute_once(const Clause& clause);

  // formula.cpp
  Declaration declare(const AttributeSyntax& attribute);
  void bind_attributes(const Attributes& given);
  void bind_inputs();
  void bind_outputs();
  void define_output(const Clause& clause);
  Value reduction(const Term& term);

  // terms.cpp
  Value evaluate(const Term& term);
  /// For the only term of a statement, which must do nothing more if that has `stopped_`.
  Value evaluate_whole(const Term& term);
  Value evaluate_kind(const Term& term);
  Values evaluate_all(std::span<const Term> terms);
  Value read_name(const std::string& name);
  Value member(const Value& owner, const std::string& name);
  Value make_list(Values elements);
  Value element(const Term& term);
  Value pick(std::span<const Value> elements, const ir::Expr& position);
  Value binary(const Term& term);
  Value choose(const Value& condition, const std::function<Value()>& if_true, const std::function<Value()>& if_false);
  Value call(const Closure& closure, std::span<const Value> arguments);
  std::string message(const Term& term);
  /// The tensor and the indices that an assignment or `&` names.
  std::pair<const Tensor*, Values> place(const Term& term);

  // clauses.cpp
  void execute(const std::vector<Clause>& block);
  void execute(const Clause& clause);
  void execute_kind(const Clause& clause);
  void let(const Clause& clause);
  void var(const Clause& clause);
  void assign(const Clause& clause);
  void function(const Clause& clause);
  void give_back(const Clause& clause);
  void branch(const Clause& clause);
  void loop(const Clause& clause);
  void tasks(const Clause& clause);
  void tensor(const Clause& clause);
  void tune(const Clause& clause);
  void require(const Clause& clause);
  void cost(const Clause& clause);
  void launch(const Clause& clause);
  void require_header(std::string_view keyword) const;

  const KernelSyntax& syntax_;
  const KernelDefinition& definition_;
  const Problem& problem_;
  Emitter emitter_;
  Attributes attributes_;
  std::optional<Application> application_;    ///< Only a formula has one.
  std::map<std::string, ir::Shape> leading_;  ///< The dimensions that each `...NAME` stands for.
  std::vector<const Tensor*> operands_;
  bool defining_ = false;

  /// A name may be in both, so that a built-in file can gain a definition without breaking a plugin that has its name.
  std::unordered_map<std::string_view, Value> built_in_globals_, plugin_globals_;
  std::vector<const std::string*> built_in_files_;  ///< As locations point to them.
  std::deque<Binding> bindings_;                    ///< Owns every scope of a run, so that closures need no counting.
  const Binding* scope_ = nullptr;

  struct Frame {
    const Location* caller;
    int run_time_depth;
  };
  std::vector<Frame> frames_;
  std::optional<Value> returned_;  ///< Set from a `return` until its function is left.
  const Location* here_;           ///< Of the innermost term or clause that is running.
  int depth_ = 0;
  int64_t steps_ = 0;

  const Chooser* chooser_ = nullptr;
  bool running_ = false;  ///< False while constants and parameters are bound.
  bool surveying_ = false;
  bool stopped_ = false;
  const Term* whole_ = nullptr;  ///< What `evaluate_whole` is at.
  Point point_;
  std::string mismatch_;  ///< Why the operands do not fit the parameters.

  /// A statement that a survey has begun, and what it left.
  struct Executed {
    size_t choices = SIZE_MAX;  ///< How many had been made at its end, if it has ended.
    size_t next = 0;            ///< Its place in `trail_`, plus one for it and for each statement within it.
    const Binding* scope = nullptr;
    std::optional<Value> returned;
  };
  /// A `tune` on the way to the present point, and how far the run had come there.
  struct Fork {
    size_t taken, options;
    size_t trail, bindings, lists;
    double cost;
  };
  std::vector<Executed> trail_;
  size_t place_in_trail_ = 0;
  std::vector<Fork> forks_;
};

}  // namespace weft::script
