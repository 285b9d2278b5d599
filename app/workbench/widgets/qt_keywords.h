#pragma once

// The compiler's headers use `slots` as a name, so Qt's keywords are turned off. The headers of QScintilla and
// QCustomPlot need them: include this before those, and undefine `slots` after them.

#include <QObject>

#define signals Q_SIGNALS  // NOLINT(readability-identifier-naming)
#define slots Q_SLOTS      // NOLINT(readability-identifier-naming)
