#pragma once

#include "advice/advice.h"
#include "compiler/candidate_view.h"
#include "compiler/choice_points.h"
#include "compiler/decisions.h"
#include "measure/calibration.h"
#include "measure/choice_search.h"
#include "measure/measure.h"
#include "measure/sweep.h"
#include "measure/timeline.h"
#include "project/document.h"
#include "project/export.h"
#include "project/preview.h"
#include "quantise/quantise.h"
#include "tuner/roofline.h"

// The one API that the front ends call: the document, and all that can be done with it.

namespace weft::project {

// NOLINTBEGIN(google-build-using-namespace): a front end need not know which layer serves a call.
using namespace compiler;
using namespace measure;
using namespace tuner;
// NOLINTEND(google-build-using-namespace)

}  // namespace weft::project
