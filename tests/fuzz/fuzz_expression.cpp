// Symbolic sizes and guards.

#include "frontends/pt2/expression.h"
#include "fuzzer.h"

namespace firesteel {

static void read_expression(std::string_view bytes) {
  const pt2::Names names{[](const std::string& name) {
                           return Size::parameter(static_cast<int>(name.size() % 3),
                                                  {0, Range().high}, 5);
                         },
                         [](const pt2::InputProperty& input) {
                           return Size::parameter(3 + static_cast<int>(input.axis & 1), {2, 64}, 8);
                         }};
  pt2::parse_expression(bytes, names);
}

}  // namespace firesteel

FIRESTEEL_FUZZER(firesteel::read_expression)
