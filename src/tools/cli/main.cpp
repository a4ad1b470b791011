#include <exception>
#include <new>

#include "formats/json.h"
#include "support/cleanup.h"
#include "support/error.h"
#include "support/stack.h"
#include "support/text.h"
#include "tools/cli/commands.h"

namespace firesteel::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kUsageFailure = 2;

Report carry_out(const Request& request) {
  switch (request.command) {
    case Command::Run: return run(request);
    case Command::Inspect: return inspect(request);
    case Command::Bench: return bench(request);
    case Command::Explain: return explain(request);
    default: return build(request);
  }
}

int execute(int count, const char* const* words) {
  std::optional<Request> request;
  const auto give_up = [&](const std::string& message, int status) {
    print_message("error", message);
    if (request && request->json) {
      print_result(io::dump(io::Json{{"error", message}}) + "\n");
    }
    return status;
  };
  try {
    request = parse_command_line(count, words);
    if (!request) return 0;
    const Report report = carry_out(*request);
    print_result(request->json ? report.json + "\n" : report.lines);
    return 0;
  } catch (const UsageError& error) {
    return give_up(text("{}\nRun 'firesteel --help' or 'firesteel COMMAND --help' for examples.",
                        error.what()),
                   kUsageFailure);
  } catch (const std::bad_alloc&) {
    return give_up("there is not enough memory", kFailure);
  } catch (const std::exception& error) {
    return give_up(error.what(), kFailure);
  }
}

}  // namespace
}  // namespace firesteel::cli

int main(int count, char** words) {
  firesteel::clean_up_on_signals();
  int status = 0;
  firesteel::with_large_stack([&] { status = firesteel::cli::execute(count, words); });
  return status;
}
