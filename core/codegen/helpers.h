#pragma once

#include <set>
#include <string>
#include <vector>

#include "runtime/dtype.h"

namespace weft::codegen {

/// A type of the generated code. It is never `index`, which has become a machine integer by then.
struct Type {
  DType element = DType::f32;
  int lanes = 1;

  Type with(DType other) const { return {other, lanes}; }
};

/// The unsigned type in which arithmetic on `type` wraps, free of C++'s promotions to `int`.
Type wrapping_type(Type type);
std::string integer_literal(int64_t value, DType type);

/// The definitions that stand before a kernel: only those that it uses, each after those that it needs.
///
/// They come from `resources/codegen/*.inc`. There, a line `//: NAME TAG...` starts a definition, and the first one
/// whose tags all hold is taken. A type's tags are its name, its element's name, `scalar` or `vector`, `register` for 4
/// lanes or more, `wide` for 8 or more, and `float`, `half`, or `integer` with `signed` or `unsigned`. In the text,
/// `$T` or `${T}` is the type, `$E` its element, `$U` its wrapping type and `$u32` that element in as many lanes;
/// `$LANES`, `$BITS`, `$MIN` and `$MAX` are numbers.
/// `@exp` is the helper `exp` for the same type, and `@as:u32` is one for another element.
class Helpers {
 public:
  /// `file` is searched before `common.inc`. `features` are tags that hold for every type.
  Helpers(std::string_view file, std::vector<std::string_view> features);

  bool has(std::string_view name, Type type) const { return find(name, type) != nullptr; }
  /// Defines the helper, and returns what it is called.
  std::string function(std::string_view name, Type type);
  /// Defines the type, and returns what it is called.
  std::string type(Type type);
  /// Adds a definition from elsewhere, unless it is there already.
  void define(const std::string& definition);

  const std::string& text() const { return text_; }

 private:
  struct Entry {
    std::string_view name;
    std::vector<std::string_view> tags;
    std::string_view text;
  };

  void read(std::string_view file);
  const Entry* find(std::string_view name, Type type) const;
  bool holds(std::string_view tag, Type type) const;
  std::string expand(std::string_view text, Type type);
  std::string placeholder(std::string_view name, Type type);

  std::vector<Entry> entries_;
  std::vector<std::string_view> features_;
  std::set<std::string> defined_;
  std::string text_;
};

}  // namespace weft::codegen
