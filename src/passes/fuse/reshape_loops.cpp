#include "passes/fuse/reshape_loops.h"

#include <algorithm>

namespace firesteel::loop {
namespace {

constexpr std::size_t kDeepestNest = 12;

Shape sizes_in(const Kernel& kernel) {
  Shape sizes;
  TermWalk walk([&](const TermRef& term) {
    sizes.insert(sizes.end(), term->sizes.begin(), term->sizes.end());
  });
  for_each_root(kernel, [&](const TermRef& root, bool) { walk(root); });
  for (const Pass& pass : kernel.passes) {
    for (const Loop& loop : pass.loops) sizes.push_back(loop.extent);
  }
  return sizes;
}

// The length of an inner loop that would take `loop` out of some division.
std::optional<Size> find_split(const Shape& sizes, const Loop& loop) {
  std::optional<Size> found;
  for (const Size& size : sizes) {
    for_each_atom(size, [&](const Atom& atom) {
      if (found || atom.kind != Atom::Kind::FloorDivide || atom.counters == 0) return;
      const auto stride = stride_along(atom.left, loop.counter);
      if (!stride || has_counters(*stride) || has_counters(atom.right) || stride->hint() <= 0)
        return;
      const Size length = atom.right / *stride;
      if (length.hint() > 1 && length != loop.extent && provably_less(0, length) &&
          loop.extent / length * length == loop.extent) {
        found = length;
      }
    });
  }
  return found;
}

void split_loops(Kernel& kernel, Loops& loops) {
  Shape sizes = sizes_in(kernel);
  for (std::size_t i = 0; i < loops.size() && loops.size() < kDeepestNest;) {
    const auto length = has_counters(loops[i].extent) ? std::nullopt : find_split(sizes, loops[i]);
    if (!length) {
      ++i;
      continue;
    }
    const Loop whole = loops[i];
    const Loop outer = kernel.new_loop(whole.extent / *length);
    const Loop inner = kernel.new_loop(*length);
    loops[i] = inner;
    loops.insert(loops.begin() + static_cast<std::ptrdiff_t>(i), outer);
    rewrite_terms(
        kernel, TermRewrite(replacing({{whole.counter, outer.counter * *length + inner.counter}})));
    sizes = sizes_in(kernel);
    i = 0;
  }
}

bool can_merge(const Shape& sizes, const Loop& outer, const Loop& inner) {
  if (has_counters(outer.extent) || has_counters(inner.extent)) return false;
  return std::ranges::all_of(sizes, [&](const Size& size) {
    const auto slow = stride_along(size, outer.counter);
    const auto fast = stride_along(size, inner.counter);
    return slow && fast && !has_counters(*fast) && *slow == *fast * inner.extent;
  });
}

// The last `fixed` loops stay as they are.
void merge_loops(Kernel& kernel, Loops& loops, std::size_t fixed = 0) {
  if (loops.size() < 2 + fixed) return;
  Shape sizes = sizes_in(kernel);
  for (std::size_t i = loops.size() - fixed - 1; i > 0; --i) {
    const Loop outer = loops[i - 1];
    const Loop inner = loops[i];
    if (!can_merge(sizes, outer, inner)) continue;
    loops.erase(loops.begin() + static_cast<std::ptrdiff_t>(i));
    loops[i - 1] = kernel.new_loop(outer.extent * inner.extent);
    rewrite_terms(
        kernel,
        TermRewrite(replacing({{outer.counter, 0}, {inner.counter, loops[i - 1].counter}})));
    sizes = sizes_in(kernel);
  }
}

// Passes may share counters, which would tie the shapes of their loops together.
void separate_counters(Kernel& kernel) {
  for (std::size_t i = 1; i < kernel.passes.size(); ++i) {
    Pass& pass = kernel.passes[i];
    std::vector<std::pair<Size, Size>> renamed;
    for (Loop& loop : pass.loops) {
      const Loop fresh = kernel.new_loop(loop.extent);
      renamed.emplace_back(loop.counter, fresh.counter);
      loop = fresh;
    }
    if (renamed.empty()) continue;
    TermRewrite rename(replacing(std::move(renamed)));
    for (Store& store : pass.stores) {
      store.place = rename(store.place);
      store.value = rename(store.value);
    }
  }
}

void reshape_loops_of(Kernel& kernel) {
  if (auto* product = std::get_if<Product>(&kernel.form)) {
    merge_loops(kernel, kernel.loops, 1);
    merge_loops(kernel, product->depth);
  } else if (std::holds_alternative<Nest>(kernel.form)) {
    separate_counters(kernel);
    split_loops(kernel, kernel.loops);
    merge_loops(kernel, kernel.loops);
    for (Pass& pass : kernel.passes) {
      split_loops(kernel, pass.loops);
      merge_loops(kernel, pass.loops);
    }
  }
}

}  // namespace

Program reshape_loops(Program program) {
  for (Kernel& kernel : program.kernels) reshape_loops_of(kernel);
  return program;
}

}  // namespace firesteel::loop
