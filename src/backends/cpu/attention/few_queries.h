#pragma once

#include "ir/size/size.h"

namespace firesteel::cpu {

// Whether attention takes its queries one at a time, as in decoding. It then reads each key and
// value once for a query, so they may be any terms, and copying them first would not pay.
inline bool has_few_queries(const Size& queries) { return provably_at_most(queries, 3); }

}  // namespace firesteel::cpu
