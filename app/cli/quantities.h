#pragma once

#include <cstdint>
#include <string>

// Numbers with units, as options give them. Anything but a positive number with a known unit throws
// `ErrorKind::invalid`.

namespace weft::cli {

/// A `--budget` such as "5m"; 0 if it is empty.
double parse_seconds(const std::string& text);
/// An age such as "30d", in seconds.
int64_t parse_age(const std::string& text);
/// A size such as "20GB", in bytes.
int64_t parse_bytes(const std::string& text);

}  // namespace weft::cli
