#include "tools/build_library/write_ptx.h"

#include <deque>
#include <filesystem>

#include "backends/backend.h"
#include "compiler/gpu_backend.h"
#include "formats/output_file.h"
#include "support/stack.h"
#include "support/text.h"

namespace firesteel::library {

std::vector<Built::File> write_ptx(const exported::ExportedModel& exported, int capability,
                                   const BuildOptions& options) {
  const Graph& graph = exported.graph();
  options.progress("compiling");
  std::vector<std::string> texts;
  with_large_stack([&] {
    texts =
        generate_graph(graph, for_capability(exported.options(), capability), options.name + "_")
            .code->compile(options.compile_threads);
  });

  std::error_code problem;
  std::filesystem::create_directories(options.folder, problem);
  if (problem) {
    fail(ErrorKind::Invalid, "cannot make the folder {}: {}", options.folder, problem.message());
  }
  std::vector<Built::File> written;
  std::deque<io::OutputFile> files;
  for (const std::string& ptx : texts) {
    const std::string path =
        std::filesystem::path(options.folder) / text("{}_{}.ptx", options.name, written.size());
    files.emplace_back(path).write(ptx);
    written.push_back({"kernels", path, std::ssize(ptx)});
  }
  io::OutputFile::commit_all(files);
  return written;
}

}  // namespace firesteel::library
