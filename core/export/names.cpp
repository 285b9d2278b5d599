#include "export/names.h"

#include "support/error.h"

namespace weft::exporting {
namespace {

constexpr size_t longest_name = 100;

/// Python's keywords, and names whose NAME.py, NAME.h or libNAME.so would hide a file that an export itself needs.
constexpr std::string_view reserved =
    " False None True and as assert async await break class continue def del elif else except finally for from global"
    " if import in is lambda nonlocal not or pass raise return try while with yield"
    " abc ast collections copy ctypes datetime dis enum functools importlib inspect io itertools keyword math ml_dtypes"
    " numbers numpy opcode operator os pickle platform random re select signal site struct sys threading time token"
    " tokenize torch types typing warnings weakref"
    " alloca assert ctype endian errno features float limits locale pthread sched stdarg stddef stdint stdio stdlib"
    " string strings unistd wchar c cuda dl gcc gcc_s m rt weft ";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

}  // namespace

std::string plain_text(std::string_view text, std::string_view allowed) {
  std::string plain(text);
  for (char& letter : plain) {
    const bool alphabetic = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
    if (!alphabetic && !is_digit(letter) && allowed.find(letter) == std::string_view::npos) letter = '_';
  }
  return plain;
}

std::string library_name(std::string_view text) {
  std::string name = plain_text(text);
  // C keeps leading underscores for itself.
  name.erase(0, name.find_first_not_of('_'));
  if (name.empty()) return "model";
  if (is_digit(name[0])) name = "model_" + name;
  if (reserved.find(" " + name + " ") != std::string_view::npos) name += "_model";
  return name.substr(0, longest_name);
}

void check_library_name(const std::string& name) {
  if (const std::string better = library_name(name); better != name) {
    fail(ErrorKind::invalid, "'{}' cannot name a library, as C and Python must both take it as their own; try '{}'",
         name, better);
  }
}

}  // namespace weft::exporting
