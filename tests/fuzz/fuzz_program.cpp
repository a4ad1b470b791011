// The program's JSON, which no checksum shields here, over the weights of real archives.

#include "formats/json.h"
#include "frontends/pt2/import.h"
#include "fuzzer.h"

namespace firesteel {

static void read_program(std::string_view bytes) {
  static const pt2::Archive text(io::Source::open(ARCHIVES "/2.14/text.pt2"));
  static const pt2::Archive vision(io::Source::open(ARCHIVES "/2.14/vision.pt2"));
  const bool is_text = bytes.find("embedding") != std::string_view::npos;
  pt2::import_program(io::parse_json(bytes), is_text ? text : vision, bytes.size() % 2 == 0);
}

}  // namespace firesteel

FIRESTEEL_FUZZER(firesteel::read_program)
