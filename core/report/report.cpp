// Numbers as text, and tables as CSV and HTML.

#include "report/report.h"

#include <cmath>

#include "support/error.h"
#include "support/file.h"

namespace weft::report {
namespace {

constexpr std::string_view page_head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<style>
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif; }
body { margin: 2em; }
summary { font-size: 1.15em; font-weight: 600; margin: 1em 0 .4em; cursor: pointer; }
table { border-collapse: collapse; }
th, td { padding: .2em .7em; text-align: left; vertical-align: top; border-bottom: 1px solid #8884; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.graph { max-height: 80vh; overflow: auto; border: 1px solid #8884; }
</style>
)";

/// Longer tables begin folded.
constexpr size_t open_rows = 60;

std::string csv_heading(const Column& column) {
  switch (column.unit) {
    case Unit::microseconds: return column.title + " (us)";
    case Unit::bytes: return column.title + " (bytes)";
    case Unit::flops: return column.title + " (FLOP)";
    case Unit::percent: return column.title + " (fraction)";
    default: return column.title;
  }
}

std::string csv_text(std::string_view text) {
  // A spreadsheet runs a cell that begins with one of these, even in quotes.
  const size_t start = text.find_first_not_of(' ');
  const bool formula =
      start != std::string_view::npos && std::string_view("=+-@\t\r\n").find(text[start]) != std::string_view::npos;
  if (!formula && text.find_first_of(",;\"\t\r\n") == std::string_view::npos) return std::string(text);
  std::string quoted = formula ? "\"'" : "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    switch (letter) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

std::string html_table(const Table& table) {
  const auto element = [&](std::string_view tag, size_t column, const std::string& text) {
    const std::string_view style = table.columns[column].unit == Unit::text ? "" : " class=\"number\"";
    return fmt::format("<{0}{1}>{2}</{0}>", tag, style, html_text(text));
  };
  const bool open = table.rows.size() <= open_rows && !table.name.starts_with("candidates");
  std::string html =
      fmt::format("<details{}><summary>{}</summary>\n<table>\n<tr>", open ? " open" : "", html_text(table.title));
  for (size_t i = 0; i < table.columns.size(); ++i) html += element("th", i, table.columns[i].title);
  for (const std::vector<Cell>& row : table.rows) {
    html += "</tr>\n<tr>";
    for (size_t i = 0; i < row.size(); ++i) html += element("td", i, format_cell(row[i], table.columns[i].unit));
  }
  return html + "</tr>\n</table></details>\n";
}

/// As an image, a drawing can run no script and restyle nothing, whatever it holds.
std::string html_image(std::string_view svg) {
  std::string address = "data:image/svg+xml,";
  for (const char letter : svg) {
    const auto code = static_cast<unsigned char>(letter);
    const bool plain = code >= ' ' && code < 127 && std::string_view("\"#%&<>").find(letter) == std::string_view::npos;
    address += plain ? std::string(1, letter) : fmt::format("%{:02X}", code);
  }
  return fmt::format("<div class=\"graph\"><img alt=\"The graph\" src=\"{}\"></div>\n", address);
}

}  // namespace

std::string format_cell(const Cell& cell, Unit unit) {
  if (const double* value = std::get_if<double>(&cell)) return format_value(*value, unit);
  const std::string* text = std::get_if<std::string>(&cell);
  return text ? *text : "";
}

std::string to_csv(const Table& table) {
  std::string csv;
  const auto end_cell = [&](size_t column) { csv += column + 1 < table.columns.size() ? "," : "\r\n"; };
  for (size_t i = 0; i < table.columns.size(); ++i) {
    csv += csv_text(csv_heading(table.columns[i]));
    end_cell(i);
  }
  for (const std::vector<Cell>& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string text = format_cell(row[i], Unit::text);
      csv += std::holds_alternative<double>(row[i]) ? text : csv_text(text);
      end_cell(i);
    }
  }
  return csv;
}

std::string html_report(const Compilation& compilation, const Document& document, const ReportExtras& extras) {
  std::string summary =
      fmt::format("{}; {}. {} kernels from {} nodes.", device_label(compilation.target), describe(compilation),
                  compilation.partition.groups.size(), compilation.fates.size());
  const std::optional<double> total = totals_of(compilation, document).us;
  summary += total ? fmt::format(" Their times add up to {}.", format_value(*total, Unit::microseconds))
                   : " Not all are measured.";
  if (!document.results.runs.empty()) {
    const Run& run = document.results.runs.back();
    summary +=
        fmt::format(" The last run ({}) took {}.", run.description, format_value(run.median_us, Unit::microseconds));
  }

  std::string html(page_head);
  html +=
      fmt::format("<title>Weft: {0}</title></head>\n<body>\n<h1>{0}</h1>\n<p>{1}</p>\n<p><code>{2}</code></p>\n",
                  html_text(file_name(document.model)), html_text(summary), html_text(command_line(document, "tune")));
  if (!extras.graph_svg.empty()) html += html_image(extras.graph_svg);
  for (const Table& table : report_tables(compilation, document, extras)) html += html_table(table);
  return html + "</body></html>\n";
}

}  // namespace weft::report
