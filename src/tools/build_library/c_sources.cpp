#include "tools/build_library/c_sources.h"

#include <algorithm>
#include <set>

#include "support/text.h"
#include "tools/build_library/embedded.h"

namespace firesteel::library {
namespace {

std::string_view header_template() { return runtime_sources().at("runtime/c_api/library.h"); }

std::string replace_all(std::string_view words, std::string_view old_part,
                        std::string_view new_part) {
  std::string result;
  for (std::size_t start = 0; (start = words.find(old_part)) != std::string_view::npos;) {
    result.append(words.substr(0, start)).append(new_part);
    words.remove_prefix(start + old_part.size());
  }
  return result.append(words);
}

// Names come from the file, and must not end the comment that they stand in.
std::string comment_on(std::string_view heading, std::span<const runtime::Port> ports) {
  std::string lines = text(" * {}:\n", heading);
  for (const runtime::Port& port : ports) {
    std::string line = to_string(port);
    std::ranges::replace_if(line, [](char c) { return c < ' ' || c == '\\' || c == '?'; }, '_');
    lines += text(" *   {}\n", replace_all(replace_all(line, "*/", "* /"), "/*", "/ *"));
  }
  return lines;
}

}  // namespace

std::string c_header(std::string_view name, const runtime::Signature& signature) {
  std::string header = replace_all(header_template(), kPlaceholder, name);
  header = replace_all(header, "#include \"firesteel/c_types.h\"\n",
                       runtime_sources().at("firesteel/c_types.h"));
  header = replace_all(header, "/* NOLINTBEGIN: this is C. */\n", "");
  header = replace_all(header, "/* NOLINTEND */\n", "");
  return replace_all(
      header, " * PORTS\n",
      comment_on("Inputs", signature.inputs) + comment_on("Outputs", signature.outputs));
}

std::vector<std::string> function_suffixes() {
  std::set<std::string> suffixes;
  std::string_view rest = header_template();
  for (std::size_t start = 0; (start = rest.find(kPlaceholder)) != std::string_view::npos;) {
    rest.remove_prefix(start + kPlaceholder.size());
    const std::size_t length = rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz_");
    if (rest[length] == '(') suffixes.emplace(rest.substr(0, length));
  }
  return {suffixes.begin(), suffixes.end()};
}

std::string c_definitions(std::string_view package, std::span<const std::string> functions) {
  std::string source = "static const char package[] = \"";
  constexpr std::size_t kBytesOnALine = 64;
  for (std::size_t i = 0; i < package.size(); ++i) {
    source += text("\\{:o}", static_cast<unsigned char>(package[i]));
    if ((i + 1) % kBytesOnALine == 0) source += "\"\n\"";
  }
  source += "\";\n";
  for (const std::string& function : std::set(functions.begin(), functions.end())) {
    if (!function.empty()) source += text("void {}(void);\n", function);
  }
  source += "static void (*const functions[])(void) = {\n";
  for (const std::string& function : functions)
    source += text("{},\n", function.empty() ? "0" : function);
  return source +
         "0};\n"
         "const struct { const char* a; unsigned long b; void (*const* c)(void); }\n"
         "firesteel_embedded = {package, sizeof package - 1, functions};\n";
}

}  // namespace firesteel::library
