#pragma once

#include <map>
#include <unordered_map>

#include "codegen/codegen.h"
#include "codegen/operators.h"
#include "support/error.h"

namespace weft::codegen {

/// Writes a kernel's statements and scalar expressions as C++. A dialect adds the entry around them, its intrinsics
/// and its vector loops.
class Emitter {
 public:
  /// What stands for a variable, or for an expression that has been computed.
  struct Binding {
    Text scalar;        ///< In a vector loop, the current lane's value.
    std::string lanes;  ///< The variable that holds every lane's value, if there is one.
  };

  /// Forgets, when it ends, the bindings that were made while it lived.
  class Scope {
   public:
    explicit Scope(Emitter& emitter) : emitter_(emitter), mark_(emitter.trail_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Emitter& emitter_;
    size_t mark_;
  };

  using Action = std::function<void()>;

  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  virtual ~Emitter() = default;

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... arguments) {
    write(fmt::format(format, std::forward<Args>(arguments)...));
  }
  /// `head { body }`, with a scope of its own.
  void braces(std::string_view head, const Action& body);
  void branch(const ir::Expr& condition, const Action& then, const Action& otherwise = {});
  /// `unroll` is 1 to keep the loop, the extent to unroll it, or 0 to leave that to the compiler.
  void loop(std::string_view variable, const Text& extent, int64_t unroll, const Action& body);

  /// An identifier that no other has, and that depends only on `hint` and on how many were made from it before.
  std::string fresh_name(std::string_view hint);
  void bind(const ir::Expr& expr, Binding binding);
  const Binding* find(const ir::Expr& expr) const;

  void statement(const ir::Statement& statement);
  /// Text for the value. What it uses twice is computed first, in lines of its own.
  Text scalar(const ir::Expr& expr);
  /// `buffer[index]`.
  std::string element(const ir::Buffer& buffer, const ir::Expr& index);
  /// The index with the lets around it substituted, so that its alignment shows.
  ir::Expr expand(const ir::Expr& index) const;

  Helpers& helpers() { return helpers_; }
  const Operators& operators() const { return operators_; }
  std::string type_name(DType type) { return helpers_.type(operators_.type_of(type)); }

 protected:
  Emitter(const ir::Kernel& kernel, Helpers helpers, DType index, std::string_view library);

  virtual std::string unroll_pragma(int64_t count) const = 0;
  /// The `unroll` of a serial loop.
  virtual int64_t serial_unroll(const ir::For& loop) const = 0;
  virtual void vector_loop(const ir::For& loop) = 0;
  /// Empty for a call that does nothing here.
  virtual Text intrinsic(const ir::Expr& call, const std::vector<Text>& arguments) = 0;
  virtual Text address(const ir::Expr& node);

  const ir::Kernel& kernel() const { return kernel_; }
  /// Gives a buffer its identifier.
  std::string name_buffer(const ir::Buffer& buffer);
  /// Binds one of the kernel's own index variables, if it has that one.
  void define_index(const ir::Expr& variable, std::string_view hint, std::string_view value);
  /// The shared buffers, as pointers from the byte pointer `shared`, and then the kernel's statements.
  void body();
  /// The translation unit. The lines written so far call their entry `ENTRY`; `qualifiers` are those of helpers.
  Source finish(std::string_view qualifiers) const;

 private:
  void write(std::string_view text);
  void indented(const Action& body);
  void block(const ir::Block& statements);
  void emit(const ir::Let& let);
  void emit(const ir::Declare& declare);
  void emit(const ir::Store& store);
  void emit(const ir::For& loop);
  void emit(const ir::If& choice);
  void emit(const ir::Perform& perform);
  Text define(std::string_view hint, DType type, const Text& value);
  Text text(const ir::Expr& expr);
  Text select(const ir::Expr& expr);
  const std::string& name_of(const ir::Buffer& buffer) const;

  const ir::Kernel& kernel_;
  Helpers helpers_;
  Operators operators_;
  std::string code_;
  size_t depth_ = 0;
  std::map<std::string, int> name_counts_;
  std::map<ir::Buffer, std::string> buffers_;
  std::unordered_map<ir::Expr, std::vector<Binding>, ir::ExprHash> bindings_;  ///< Innermost last.
  std::vector<ir::Expr> trail_;
  std::unordered_map<ir::Expr, ir::Expr, ir::ExprHash> index_lets_;
};

}  // namespace weft::codegen
