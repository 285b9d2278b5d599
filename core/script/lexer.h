#pragma once

#include <string_view>
#include <vector>

#include "script/location.h"

namespace weft::script {

enum class TokenKind : uint8_t { word, integer, real, text, symbol, body, end_of_statement, end_of_file };

struct Token {
  TokenKind kind = TokenKind::end_of_file;
  std::string_view text;  ///< A part of the source; of a `text`, what stands between the quotes.
  Location location;
};

/// Splits `source`, which begins at `start`. A line break becomes a token only where it ends a statement.
/// With `whole_bodies`, a pair of braces and all between them is one token, a `body`.
std::vector<Token> tokenize(std::string_view source, const Location& start, bool whole_bodies = false);

}  // namespace weft::script
