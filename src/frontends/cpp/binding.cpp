#include "frontends/cpp/binding.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "frontends/cpp/memory.h"
#include "support/text.h"

namespace firesteel::cpp {

Binding::Binding(const ResultPlan& plan, SymbolValues values) {
  for (const auto& [dtype, shape] : plan.outputs)
    outputs_.push_back({dtype, values_of(has_found(shape) ? Shape{0} : shape, values)});
  const auto is_open = [](const Place& place) {
    return has_found(place.type.shape) || (place.view && place.view->depends_on_data());
  };
  if (std::ranges::any_of(plan.places, is_open)) {
    open_plan_ = plan;
    values_.assign(values.begin(), values.end());
  } else {
    places_ = locate(plan.places, values, {});
  }
}

std::vector<Binding::Concrete> Binding::locate(std::span<const Place> places, SymbolValues values,
                                               SymbolValues found) {
  std::vector<Concrete> located;
  for (const auto& [buffer, type, view] : places) {
    Concrete& place =
        located.emplace_back(Concrete{type.dtype, values_of(type.shape, values, found), buffer});
    if (!view) continue;
    const std::optional<aten::Layout> layout = view->layout_at(values, found);
    if (!layout) {
      fail(ErrorKind::Invalid, "at the sizes that the data gives, no strides describe a {} view",
           to_string(type));
    }
    place.strides = hints_of(layout->strides);
    place.offset = layout->offset.constant();
  }
  return located;
}

std::vector<Tensor> Binding::allocate_outputs() const {
  std::vector<Tensor> outputs;
  outputs.reserve(outputs_.size());
  for (const Concrete& output : outputs_)
    outputs.push_back(Tensor::empty(output.dtype, output.shape));
  return outputs;
}

std::vector<Tensor> Binding::results(std::span<const Tensor* const> inputs,
                                     std::vector<Tensor> outputs, Found& found) const {
  if (!open_plan_) return show(places_, inputs, std::move(outputs));
  for (auto& [position, memory] : found.outputs) {
    const auto& [dtype, sizes] = open_plan_->outputs[position];
    const std::vector<std::int64_t> shape = values_of(sizes, values_, found.sizes);
    const auto owner = std::make_shared<const runtime::Allocation>(std::move(memory));
    outputs[position] = owner->bytes() == 0 ? Tensor::empty(dtype, shape)
                                            : Tensor::view(owner->data(), dtype, shape, owner);
  }
  return show(locate(open_plan_->places, values_, found.sizes), inputs, std::move(outputs));
}

std::vector<Tensor> Binding::show(std::span<const Concrete> places,
                                  std::span<const Tensor* const> inputs,
                                  std::vector<Tensor> outputs) {
  // Each place that is no view has an output to itself, in order.
  if (std::ranges::none_of(places, [](const Concrete& place) { return place.strides.has_value(); }))
    return outputs;
  std::vector<Tensor> results;
  for (const auto& [dtype, shape, buffer, strides, offset] : places) {
    const Tensor& base =
        buffer < std::ssize(inputs) ? *inputs[buffer] : outputs[buffer - inputs.size()];
    results.push_back(strides ? view_at(base, dtype, shape, *strides, offset) : base);
  }
  return results;
}

}  // namespace firesteel::cpp
