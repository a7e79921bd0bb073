// The choice of SIMD instructions, made at run time since one build can serve several hosts.
#pragma once

#include "core/op.h"

namespace flowops {

Target ActiveTarget();

}  // namespace flowops
