#pragma once

#include <variant>

#include "project/project.h"
#include "support/units.h"

// Tables for people, and the files that they are saved as. Names from a model stay text in each.

namespace weft::report {

using namespace project;  // NOLINT(google-build-using-namespace): a report is a view of a project.

struct Column {
  std::string title;
  Unit unit = Unit::text;
};

using Cell = std::variant<std::monostate, std::string, double>;

struct Table {
  std::string name;  ///< An identifier, for a file.
  std::string title;
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows;
};

std::string format_cell(const Cell& cell, Unit unit);

/// With the rows in rising order of a column of numbers, and the empty ones last.
Table sorted_by(Table table, std::string_view title);

// Each table has a row for each item of the list that it shows, in that list's order.

Table kernel_table(const Compilation& compilation, const Document& document);
Table candidate_table(const Compilation& compilation, const Document& document, KernelId kernel);
Table baseline_table(const Compilation& compilation, const Document& document);
Table boundary_table(const Compilation& compilation);
/// What tuning tried at the model's choice points, with each gain, and then what the user chose.
Table choice_table(const Compilation& compilation, const Document& document);
Table node_table(const Compilation& compilation);
Table verification_table(const Verification& verification);
Table accuracy_table(const Compilation& compilation, const AccuracyTrace& trace);
Table run_table(const Run& run);
Table run_baseline_table(const Run& run);
/// Sums the launches of each kernel; the costliest first.
Table run_summary_table(const Run& run);
Table sweep_table(const std::string& dimension, const std::vector<SweepPoint>& points);
Table advice_table(const std::vector<advice::Finding>& findings);
Table comparison_table(const Run& before, const Run& after);

/// Numbers in full, with their unit in the heading. No cell is a formula to a spreadsheet.
std::string to_csv(const Table& table);

/// What a report shows beyond the compilation and the document.
struct ReportExtras {
  std::string graph_svg;
  std::optional<AccuracyTrace> accuracy;
};

/// The tables of a report that have rows.
std::vector<Table> report_tables(const Compilation& compilation, const Document& document,
                                 const ReportExtras& extras = {});
/// One page that needs no other file, and runs no script.
std::string html_report(const Compilation& compilation, const Document& document, const ReportExtras& extras = {});

}  // namespace weft::report
