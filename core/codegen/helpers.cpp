#include "codegen/helpers.h"

#include <algorithm>
#include <cctype>
#include <limits>

#include "support/embedded.h"
#include "support/error.h"

namespace weft {
std::span<const EmbeddedFile> codegen_helpers();
}  // namespace weft

namespace weft::codegen {
namespace {

std::string spelling(Type type) {
  return type.lanes == 1 ? std::string(name_of(type.element)) : fmt::format("{}x{}", name_of(type.element), type.lanes);
}

bool skip(std::string_view& text, char character) {
  if (!text.starts_with(character)) return false;
  text.remove_prefix(1);
  return true;
}

std::string_view take_word(std::string_view& text) {
  size_t length = 0;
  while (length < text.size() && (std::isalnum(text[length]) != 0 || text[length] == '_')) ++length;
  const std::string_view word = text.substr(0, length);
  text.remove_prefix(length);
  return word;
}

DType element_named(std::string_view name) {
  const std::optional<DType> type = parse_dtype(name);
  if (!type) fail(ErrorKind::internal, "a helper names the unknown type '{}'", name);
  return *type;
}

int64_t greatest(DType type) {
  return static_cast<int64_t>(~uint64_t{0} >> (64 - 8 * size_of(type) + (is_unsigned(type) ? 0 : 1)));
}

}  // namespace

Type wrapping_type(Type type) { return type.with(size_of(type.element) == 8 ? DType::u64 : DType::u32); }

std::string integer_literal(int64_t value, DType type) {
  switch (type) {
    case DType::boolean: return value != 0 ? "true" : "false";
    case DType::u32: return fmt::format("{}u", value);
    case DType::u64: return fmt::format("{}ull", static_cast<uint64_t>(value));
    // C++ has no literal for the least value of these two.
    case DType::i32: return value == std::numeric_limits<int32_t>::min() ? "i32(1u << 31)" : std::to_string(value);
    case DType::i64:
      return value == std::numeric_limits<int64_t>::min() ? "i64(1ull << 63)" : fmt::format("{}ll", value);
    default: return fmt::format("{}({})", name_of(type), value);
  }
}

Helpers::Helpers(std::string_view file, std::vector<std::string_view> features) : features_(std::move(features)) {
  read(file);
  read("common.inc");
}

void Helpers::read(std::string_view file) {
  constexpr std::string_view marker = "\n//:";
  const std::string_view content = std::ranges::find(codegen_helpers(), file, &EmbeddedFile::name)->content;
  for (size_t start = content.find(marker); start != std::string_view::npos;) {
    const size_t end = content.find(marker, start + 1);
    std::string_view text = content.substr(start, end - start).substr(marker.size() + 1);
    Entry& entry = entries_.emplace_back(Entry{.name = take_word(text)});
    while (skip(text, ' ')) entry.tags.push_back(take_word(text));
    entry.text = text.substr(1);
    start = end;
  }
}

bool Helpers::holds(std::string_view tag, Type type) const {
  if (tag == "scalar") return type.lanes == 1;
  if (tag == "vector") return type.lanes > 1;
  if (tag == "register") return type.lanes >= 4;
  if (tag == "wide") return type.lanes >= 8;
  if (tag == "float") return is_float(type.element);
  if (tag == "half") return is_half(type.element);
  if (tag == "integer") return is_integer(type.element);
  if (tag == "signed") return is_integer(type.element) && !is_unsigned(type.element);
  if (tag == "unsigned") return is_unsigned(type.element);
  return tag == name_of(type.element) || tag == spelling(type) || std::ranges::count(features_, tag) > 0;
}

const Helpers::Entry* Helpers::find(std::string_view name, Type type) const {
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.name == name && std::ranges::all_of(entry.tags, [&](auto tag) { return holds(tag, type); });
  });
  return found == entries_.end() ? nullptr : &*found;
}

std::string Helpers::function(std::string_view name, Type type) {
  std::string instance = fmt::format("{}_{}", name, spelling(type));
  if (defined_.insert(instance).second) {
    const Entry* entry = find(name, type);
    if (entry == nullptr) fail(ErrorKind::internal, "there is no helper {}", instance);
    // Expanding appends what the definition needs, so it has to finish first.
    const std::string definition = expand(entry->text, type);
    text_ += definition + "\n";
  }
  return instance;
}

std::string Helpers::type(Type type) {
  if (type.lanes > 1 || type.element == DType::e4m3) function("type", type);
  return spelling(type);
}

void Helpers::define(const std::string& definition) {
  if (defined_.insert(definition).second) text_ += definition + "\n";
}

std::string Helpers::placeholder(std::string_view name, Type type) {
  const DType element = type.element;
  if (name == "T") return this->type(type);
  if (name == "E") return this->type({element});
  if (name == "U") return this->type(wrapping_type(type));
  if (name == "LANES") return std::to_string(type.lanes);
  if (name == "BITS") return std::to_string(8 * size_of(element));
  if (name == "MIN") return integer_literal(is_unsigned(element) ? 0 : -greatest(element) - 1, element);
  if (name == "MAX") return integer_literal(greatest(element), element);
  return this->type(type.with(element_named(name)));
}

std::string Helpers::expand(std::string_view text, Type type) {
  std::string result;
  while (!text.empty()) {
    if (skip(text, '$')) {
      const bool braced = skip(text, '{');
      result += placeholder(take_word(text), type);
      if (braced) skip(text, '}');
    } else if (skip(text, '@')) {
      const std::string_view name = take_word(text);
      result += function(name, skip(text, ':') ? type.with(element_named(take_word(text))) : type);
    } else {
      result += text.front();
      text.remove_prefix(1);
    }
  }
  return result;
}

}  // namespace weft::codegen
