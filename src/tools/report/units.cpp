#include "tools/report/units.h"

#include "support/text.h"

namespace firesteel::report {

std::string describe_bytes(std::int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount < 1e3) return text("{} bytes", bytes);
  if (amount < 1e6) return text("{:.1f} kB", amount / 1e3);
  return amount < 1e9 ? text("{:.1f} MB", amount / 1e6) : text("{:.2f} GB", amount / 1e9);
}

std::string describe_seconds(double seconds) {
  if (seconds >= 1) return describe_number(seconds) + " s";
  if (seconds >= 1e-3) return describe_number(1e3 * seconds) + " ms";
  return describe_number(1e6 * seconds) + " us";
}

std::string describe_number(double number) {
  if (number >= 99.95 || number == 0) return text("{:.0f}", number);
  return text("{:.{}f}", number, number >= 9.995 ? 1 : 2);
}

std::string describe_share(double share) {
  return text("{:.{}f}%", 100 * share, share > 0 && share < 0.0995 ? 1 : 0);
}

std::string describe_count(std::int64_t count, std::string_view noun) {
  return text("{} {}{}", count == 0 ? "no" : std::to_string(count), noun, count == 1 ? "" : "s");
}

}  // namespace firesteel::report
