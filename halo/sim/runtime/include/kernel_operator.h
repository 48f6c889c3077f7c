// Ascend C for Atlas A2, as halo's simulator runs it.
//
// Each call hands its operands and its source line to the engine. Names, signatures and field widths are
// the vendor's, with two differences: every call ends in a hidden `Site` parameter, and counts are taken as
// int64_t so that the engine sees a value before it would wrap.
#pragma once
#pragma GCC system_header

#include "ascendc/copy.h"
#include "ascendc/cube.h"
#include "ascendc/debug.h"
#include "ascendc/elementwise.h"
#include "ascendc/entry.h"
#include "ascendc/pipe.h"
#include "ascendc/project.h"
#include "ascendc/rearrange.h"
#include "ascendc/reduce.h"
#include "ascendc/scalar.h"
#include "ascendc/software.h"
#include "ascendc/sync.h"
