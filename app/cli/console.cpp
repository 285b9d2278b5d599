#include "console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <mutex>
#include <utility>

#include "support/error.h"
#include "support/file.h"
#include "support/text.h"

namespace weft::cli {
namespace {

constexpr size_t widest_inner_column = 44;

/// The progress line. Jobs report from their own threads.
struct Status {
  std::mutex mutex;
  Stopwatch clock;
  double shown_at = 0;
  bool visible = false;
};

Status& status() {
  static Status instance;
  return instance;
}

bool begins_letter(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; }
size_t width_of(std::string_view text) { return std::ranges::count_if(text, begins_letter); }

/// The bytes of the first `letters`.
size_t offset_of(std::string_view text, size_t letters) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (begins_letter(text[i]) && letters-- == 0) return i;
  }
  return text.size();
}

std::string elide(const std::string& text, size_t width) {
  const size_t length = width_of(text);
  if (length <= width) return text;
  return text.substr(0, offset_of(text, width / 2)) + "…" + text.substr(offset_of(text, length - (width - 1) / 2));
}

std::string escape(std::string_view text, std::string_view kept = "") {
  std::string escaped;
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    const bool control = (code < 0x20 || code == 0x7F) && kept.find(byte) == std::string_view::npos;
    escaped += control ? fmt::format("\\x{:02x}", code) : std::string(1, byte);
  }
  return escaped;
}

void write(std::FILE* stream, const std::string& text) {
  const bool written = std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  if (!written && stream == stdout) fail(ErrorKind::failed, "cannot write to standard output: {}", system_error_text());
}

std::string progress_text(const ProgressReport& report, bool with_bar) {
  constexpr int bar_width = 20;
  std::string text = escape(report.stage);
  if (report.fraction >= 0) {
    const double fraction = std::min(report.fraction, 1.0);
    text += "  ";
    for (int i = 0; with_bar && i < bar_width; ++i) text += i < fraction * bar_width ? "█" : "░";
    text += fmt::format("{:4.0f}%", 100 * fraction);
  }
  if (report.seconds_left >= 0) text += fmt::format("  {} left", duration_text(std::ceil(report.seconds_left)));
  return text;
}

}  // namespace

void print_line(std::string_view text) {
  clear_progress();
  write(stdout, escape(text, "\n") + "\n");
}

void print_text(std::string_view text) {
  clear_progress();
  write(stdout, escape(text, "\n\t"));
}

void print_table(const report::Table& table) {
  std::vector<std::string> lines(table.rows.size() + 1);
  std::vector<size_t> shown;
  for (size_t column = 0; column < table.columns.size(); ++column) {
    const auto filled = [&](const auto& row) {
      return !report::format_cell(row[column], table.columns[column].unit).empty();
    };
    if (std::ranges::any_of(table.rows, filled)) shown.push_back(column);
  }
  for (const size_t column : shown) {
    const Unit unit = table.columns[column].unit;
    std::vector<std::string> cells = {table.columns[column].title};
    for (const std::vector<report::Cell>& row : table.rows) {
      const std::string text = escape(report::format_cell(row[column], unit));
      // The first column is what users copy into other commands, and the last pushes nothing aside.
      cells.push_back(column == shown.front() || column == shown.back() ? text : elide(text, widest_inner_column));
    }
    const size_t width = width_of(std::ranges::max(cells, {}, width_of));
    for (size_t row = 0; row < cells.size(); ++row) {
      const std::string padding(width - width_of(cells[row]), ' ');
      lines[row] += "  " + (unit == Unit::text ? cells[row] + padding : padding + cells[row]);
    }
  }
  print_line(table.title);
  for (const std::string& line : lines) print_line(line.substr(0, line.find_last_not_of(' ') + 1));
}

void print_message(std::string_view kind, std::string_view text) {
  clear_progress();
  write(stderr, fmt::format("weft: {}: {}\n", kind, escape(text, "\n")));
}

void show_progress(const ProgressReport& report) {
  winsize size{};
  const bool terminal = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0;
  Status& line = status();
  const std::scoped_lock lock(line.mutex);
  const double now = line.clock.seconds();
  // A report without a fraction begins a stage, and no other may follow for long.
  if (now - line.shown_at < (!terminal ? 5 : report.fraction < 0 ? 0 : 0.1)) return;
  line.shown_at = now;
  line.visible = terminal;
  const std::string text = progress_text(report, terminal);
  write(stderr, terminal ? "\r\x1b[K" + elide(text, size.ws_col > 20 ? size.ws_col - 1 : 79) : text + "\n");
}

void clear_progress() {
  Status& line = status();
  const std::scoped_lock lock(line.mutex);
  if (std::exchange(line.visible, false)) write(stderr, "\r\x1b[K");
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace weft::cli
