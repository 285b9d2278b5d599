#pragma once

#include "widgets/qt_keywords.h"
// After the keywords.
#include <Qsci/qsciabstractapis.h>
#include <Qsci/qscilexercpp.h>
#include <Qsci/qscilexerpython.h>
#include <Qsci/qsciscintilla.h>
#include <Qsci/qscistyle.h>
#undef slots
