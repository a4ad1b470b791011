#include "tools/report/html.h"

namespace firesteel::report {

std::string escaped(std::string_view words) {
  std::string safe;
  for (const char letter : words) {
    switch (letter) {
      case '&': safe += "&amp;"; break;
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '"': safe += "&quot;"; break;
      case '\'': safe += "&#39;"; break;
      case '\n':
      case '\t': safe += letter; break;
      default: safe += static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
    }
  }
  return safe;
}

}  // namespace firesteel::report
