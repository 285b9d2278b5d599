#pragma once

#include <QStringList>
#include <string>
#include <vector>

// Numbers with their units, and the user's text kept as text.

namespace weft::workbench {

QString to_text(const std::string& text);
QStringList to_texts(const std::vector<std::string>& texts);
/// What the compiler says, in the window's style: names in quotation marks, and no advice on `weft`'s options.
QString prose(const std::string& text);

/// "4.21 µs", "12.3 ms".
QString time_text(double microseconds);
/// "11 s", "2 min 5 s".
QString duration_text(double seconds);
/// "226 MB".
QString bytes_text(double bytes);
QString flops_text(double flops);
/// "1.9e-03".
QString error_text(double error);
/// "1 kernel", "4,293 nodes".
QString count_text(int64_t count, const QString& unit);

/// The end of a long name that is a path: "…/attention/MatMul".
QString short_name(const QString& name);
/// A tooltip that shows exactly this text, where Qt would otherwise guess whether it is HTML.
QString tooltip_text(const QString& text);
/// For a menu entry or a button, where an ampersand marks a shortcut.
QString label_text(QString text);

}  // namespace weft::workbench
