#pragma once

#include "report/report.h"

// Results go to standard output; notes and progress go to standard error. Control characters in any text are shown
// as escapes, so that a name in a model cannot command the terminal.

namespace weft::cli {

void print_line(std::string_view text = "");
/// Without ending the line, and with its tabs.
void print_text(std::string_view text);
/// As aligned columns, without those that are empty.
void print_table(const report::Table& table);
/// "weft: KIND: TEXT".
void print_message(std::string_view kind, std::string_view text);

/// One line that rewrites itself on a terminal, and a line every few seconds elsewhere.
void show_progress(const ProgressReport& report);
void clear_progress();

/// "1 kernel", "2 kernels".
std::string counted(size_t count, std::string_view noun);

}  // namespace weft::cli
