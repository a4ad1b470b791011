// A .pt2 file on its way to a model that runs in this process.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/compile.h"
#include "frontends/pt2/import.h"
#include "runtime/executable/model.h"

namespace firesteel::exported {

// Told what is about to be done, such as "compiling".
using Progress = std::function<void(std::string_view activity)>;

// Any number of threads may use it at once. Its errors name the file.
class ExportedModel {
 public:
  // Reads the program, but no weight. Operators may be lacking.
  explicit ExportedModel(const std::string& path, Progress progress = {}, Options options = {});

  const Options& options() const { return options_; }
  const pt2::Description& description() const { return imported_.description; }
  // Throws an Error that lists the operators that are lacking, if any are.
  const Graph& graph() const;
  // The names of the custom operators that it calls, each with the place of a call.
  std::map<std::string, std::string> custom_operators() const;
  // What the option `quantize` applies to in that graph. Gradients are those of the floats.
  struct Quantized {
    int products = 0;
    std::int64_t weights = 0;
  };
  const Quantized& quantized() const { return quantized_; }
  Tensor read_weight(int position);
  // The program again, with the marks that say where gradients do not pass.
  pt2::Imported import_for_gradients();
  // The position of the first output that is a single float. Throws if there is none.
  std::size_t loss_output() const;

  // Each of these compiles and packs on its first call.
  std::shared_ptr<const runtime::Model> model(int threads);
  // Its outputs are the value and then the gradient of each trainable weight.
  std::shared_ptr<const runtime::Model> gradient_model(int threads);

  // For a report. This compiles and packs anew on each call.
  struct Detailed {
    std::shared_ptr<const runtime::Model> model;
    CompiledGraph compiled;
  };
  Detailed detailed_model(int threads);

  const std::string& path() const { return path_; }
  // Of each activity so far.
  const std::vector<StageTime>& times() const { return times_; }
  bool from_cache() const { return from_cache_; }

 private:
  bool is_for_gpu() const { return options_.device == "cuda"; }
  pt2::Imported read_for_gradients();
  template <typename Action>
  auto timed(const std::string& stage, Action action);
  std::shared_ptr<const runtime::Model> instantiate(
      const Graph& graph, runtime::Signature signature, Options options, int threads,
      std::optional<CompiledGraph>* detailed = nullptr);

  std::string path_;
  Progress progress_;
  Options options_;
  std::vector<StageTime> times_;
  bool from_cache_ = false;
  pt2::Archive archive_;
  pt2::Imported imported_;
  Quantized quantized_;
  std::recursive_mutex mutex_;
  std::shared_ptr<const runtime::Model> model_;
  std::shared_ptr<const runtime::Model> gradient_model_;
};

}  // namespace firesteel::exported
