#include "tools/cli/open_model.h"

#include "passes/rewrite/quantize.h"
#include "tools/cli/console.h"

namespace firesteel::cli {

std::shared_ptr<exported::ExportedModel> open_model(const Request& request) {
  auto exported =
      std::make_shared<exported::ExportedModel>(request.model, show_progress, request.options);
  if (request.options.quantize && exported->description().lacks.empty() &&
      exported->quantized().products == 0) {
    print_message("note", rewrite::nothing_to_quantize());
  }
  return exported;
}

}  // namespace firesteel::cli
