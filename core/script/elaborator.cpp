#include "script/elaborator.h"

#include <algorithm>

#include <utility>

#include "ir/simplify.h"
#include "script/builtins.h"

namespace weft::script {
namespace {

constexpr int64_t max_steps = 10'000'000;
constexpr int max_depth = 1000;
constexpr size_t max_bindings = 1'000'000;

}  // namespace

Elaborator::Elaborator(const Template& schedule, const Problem& problem)
    : syntax_(*schedule.syntax),
      definition_(*syntax_.definition),
      problem_(problem),
      emitter_(problem.target),
      attributes_(problem.attributes),
      here_(&definition_.location) {
  guarded([&] {
    define_globals();
    bind_parameters();
  });
}

// Whatever finds a mistake only states it. The place is added here, where it is still that of the throw.
void Elaborator::guarded(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid && error.kind() != ErrorKind::internal) throw;
    if (frames_.empty()) fail_at(*here_, "{}", error.what());
    const Location& caller = *frames_.back().caller;
    fail_at(*here_, "{} (called from {}:{}:{})", error.what(), *caller.file, caller.line, caller.column);
  }
}

void Elaborator::define_globals() {
  const Location* kernel = here_;
  for (const auto& module : syntax_.modules) {
    auto& globals = module->built_in ? built_in_globals_ : plugin_globals_;
    if (module->built_in && !module->definitions.empty())
      built_in_files_.push_back(module->definitions[0].location.file.get());
    for (const Clause& definition : module->definitions) {
      execute(definition);
      here_ = &definition.location;
      for (; scope_ != nullptr; scope_ = scope_->outer) {
        if (!globals.emplace(scope_->name, scope_->value).second) mistake("`{}` is defined twice", scope_->name);
      }
    }
  }
  here_ = kernel;
}

void Elaborator::bind_parameters() {
  const std::vector<ParameterSyntax>& parameters = definition_.parameters;
  const size_t needed = problem_.operands.size() - std::ranges::count(problem_.operands, true, &Operand::optional);
  if (parameters.size() != needed && parameters.size() != problem_.operands.size()) {
    mistake("a kernel for {} takes {} operands, but this has {}", definition_.form, needed, parameters.size());
  }
  auto next = parameters.begin();
  for (const Operand& operand : problem_.operands) {
    if (!mismatch_.empty()) break;
    if (operand.optional && parameters.size() == needed) {
      emitter_.add_operand({"unused"}, operand);
      continue;
    }
    const ParameterSyntax& parameter = *next++;
    const Tensor* tensor = emitter_.add_operand({parameter.name, parameter.output, parameter.strided}, operand);
    match(parameter, tensor->buffer->type, tensor->buffer->shape);
    define(parameter.name, tensor);
  }
}

void Elaborator::match(const ParameterSyntax& parameter, DType type, const ir::Shape& shape) {
  if (shape.size() != parameter.extents.size()) {
    mismatch_ = fmt::format("`{}` has {} dimensions, not {}", parameter.name, shape.size(), parameter.extents.size());
    return;
  }
  match(parameter.type, type, fmt::format("the type of `{}`", parameter.name));
  for (size_t d = 0; d < shape.size(); ++d) {
    match(parameter.extents[d], from_expr(shape[d]), fmt::format("extent {} of `{}`", d, parameter.name));
  }
}

void Elaborator::match(const Term& pattern, const Value& actual, const std::string& what) {
  if (pattern.kind == Term::Kind::name && find(pattern.text) == nullptr) return define(pattern.text, actual);
  const Value expected = evaluate(pattern);
  const Location* outer = std::exchange(here_, &pattern.location);
  const bool same = actual.get<DType>() != nullptr
                        ? expect<DType>(expected, what, "a type") == *actual.get<DType>()
                        : ir::provably_equal(to_index(expected, what), to_index(actual, what));
  here_ = outer;
  if (!same && mismatch_.empty()) mismatch_ = fmt::format("{} is {}, not {}", what, to_text(actual), to_text(expected));
}

void Elaborator::run(const Chooser& chooser) {
  chooser_ = &chooser;
  running_ = true;
  point_.rejection = mismatch_;
  if (!mismatch_.empty()) return;
  const Location* kernel = here_;
  const Binding* parameters = scope_;
  guarded([&] {
    try {
      execute(definition_.body.clauses());
      if (!stopped_ && !emitter_.launched()) mistake("this kernel has no `launch`");
    } catch (const Stop&) {
      frames_.clear();
      depth_ = 0;
    }
  });
  here_ = kernel;
  scope_ = parameters;
  stopped_ = false;
  returned_.reset();
  whole_ = nullptr;
}

Instance Elaborator::instantiate(const Chooser& chooser) && {
  run(chooser);
  if (!point_.rejection.empty()) fail(ErrorKind::unsupported, "{}", point_.rejection);
  return std::move(emitter_).finish(definition_.name);
}

void Elaborator::step() {
  if (++steps_ > max_steps) mistake("the script has run for {} steps at compile time, and is not done", max_steps);
  if (++depth_ > max_depth) mistake("calls and blocks are nested more than {} deep", max_depth);
}

// A survey stops at every point, where throwing would take a quarter of its time.
void Elaborator::stop(std::string rejection) {
  point_.rejection = std::move(rejection);
  if (!surveying_) throw Stop();
  stopped_ = true;
}

const Value* Elaborator::find(std::string_view name) const {
  for (const Binding* binding = scope_; binding != nullptr; binding = binding->outer) {
    if (binding->name == name) return &binding->value;
  }
  const auto built_in = built_in_globals_.find(name);
  const auto plugin = plugin_globals_.find(name);
  if (plugin == plugin_globals_.end())
    return built_in != built_in_globals_.end() ? &built_in->second : find_predefined(name);
  const bool takes_built_in =
      built_in != built_in_globals_.end() && std::ranges::count(built_in_files_, here_->file.get()) > 0;
  return takes_built_in ? &built_in->second : &plugin->second;
}

void Elaborator::define(std::string_view name, Value value) {
  if (bindings_.size() >= max_bindings) mistake("the script has named more than {} values", max_bindings);
  scope_ = &bindings_.emplace_back(Binding{name, std::move(value), scope_});
}

}  // namespace weft::script
