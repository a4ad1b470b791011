#include "tools/cli/open_model.h"

#include "frontends/exported/operator_library.h"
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

runtime::OperatorTable open_operators(const Request& request,
                                      const exported::ExportedModel& exported) {
  exported.graph();
  runtime::OperatorTable table;
  for (const std::string& path : request.operator_libraries) {
    table.merge(exported::load_operator_library(path));
  }
  runtime::require_operators(exported.custom_operators(), table, "--operators LIBRARY.so");
  return table;
}

}  // namespace firesteel::cli
