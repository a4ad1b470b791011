// Numbers as people read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace firesteel::report {

// Such as "97.8 MB".
std::string describe_bytes(std::int64_t bytes);
// Such as "1.25 ms".
std::string describe_seconds(double seconds);
// Three significant digits, or as many as stand before the point.
std::string describe_number(double number);
// Such as "98%" or "0.4%".
std::string describe_share(double share);
// Such as "1 kernel" or "no kernels".
std::string describe_count(std::int64_t count, std::string_view noun);

}  // namespace firesteel::report
