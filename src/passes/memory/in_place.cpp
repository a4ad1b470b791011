#include "passes/memory/in_place.h"

#include <algorithm>
#include <span>

namespace firesteel::loop {
namespace {

bool reads(const TermRef& term, int buffer) {
  return std::ranges::any_of(loads_in(term), [&](auto& load) { return load->id == buffer; });
}

bool are_alike(const Kernel& kernel, const Program& program, const Overwrite& pair) {
  const Buffer& written = program.buffers[pair.written];
  const Buffer& read = program.buffers[pair.read];
  return written.kind == Buffer::Kind::Temporary && read.kind == Buffer::Kind::Temporary &&
         written.elements == read.elements && written.dtype == read.dtype &&
         !kernel.origins.contains(pair.written) && !kernel.origins.contains(pair.read);
}

// Whether nothing but the stores up to `position` touches `buffer`, and those only at its place.
bool is_done_with(const Kernel& kernel, std::size_t position, int buffer) {
  const std::vector<Store>& stores = kernel.passes[0].stores;
  const auto* product = std::get_if<Product>(&kernel.form);
  if (product != nullptr) {
    const Kernel without_epilogue{*product};
    const auto is_it = [&](const TermRef& load) { return load->id == buffer; };
    if (std::ranges::any_of(loads_in(without_epilogue), is_it)) return false;
  }
  for (std::size_t i = 0; i < stores.size(); ++i) {
    if (stores[i].place && reads(stores[i].place, buffer)) return false;
    if (stores[i].exact && reads(stores[i].exact->term, buffer)) return false;
    for (const TermRef& load : loads_in(stores[i].value)) {
      if (load->id == buffer && (i > position || !load->is_direct_load() ||
                                 load->offset() != stores[position].place->offset())) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

std::vector<Overwrite> possible_overwrites(const Kernel& kernel, const Program& program) {
  if (kernel.passes.size() != 1 || !kernel.passes[0].loops.empty()) return {};
  const std::vector<Store>& stores = kernel.passes[0].stores;
  const std::vector<TermRef> loads = loads_in(kernel);
  std::vector<Overwrite> found;
  for (std::size_t i = 0; i < stores.size(); ++i) {
    const TermRef& place = stores[i].place;
    if (!place || !place->is_direct_load() || stores[i].mode != Store::Mode::Assign) continue;
    const auto writes_it = [&](const Store& own) {
      return own.place && own.place->id == place->id;
    };
    if (std::ranges::count_if(stores, writes_it) != 1) continue;
    for (const TermRef& load : loads) {
      const Overwrite pair{place->id, load->id};
      if (are_alike(kernel, program, pair) && is_done_with(kernel, i, pair.read)) {
        found.push_back(pair);
      }
    }
  }
  return found;
}

}  // namespace firesteel::loop
