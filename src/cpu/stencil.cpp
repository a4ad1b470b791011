#include "cpu/stencil.h"

#include <algorithm>
#include <array>

#include "cpu/pass.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

using code::Register;
using loop::Loop;
using loop::Term;
using loop::TermRef;

constexpr int kMostPixels = 8;
constexpr int kMostTaps = 7;
constexpr int kLongestStep = 4;
// The sums of this many channels stay in the first-level cache until the epilogue.
constexpr int kMostChannels = 256;

// Pixel j takes, for tap k, the input j * pixel_step + k * tap_step of a row. One step is 1.
struct Window {
  DType dtype;
  int lanes;
  int pixels;
  int taps;
  int pixel_step;
  int tap_step;
  bool masks_channels;

  int inputs() const { return ((pixels - 1) * pixel_step) + ((taps - 1) * tap_step) + 1; }
  // A row's entry in the table: the address of each tap's weights, then of each input.
  int entries() const { return taps + inputs(); }
};

// Takes the table, the sums, and the numbers of rows and of channels.
code::Function write_subroutine(const Window& window) {
  code::Builder builder;
  const Register table = builder.argument(0, {DType::Int64, 1, true});
  const Register results = builder.argument(1, {window.dtype, 1, true});
  const Register counts = builder.argument(2, {DType::Int64, 1, true});
  const Register rows = load(counts);
  const Register channels = load(offset(counts, 1));
  builder.loop(0, channels, window.lanes, [&](Register channel) {
    Register mask;
    if (window.masks_channels) {
      mask = builder.lane_numbers({DType::Int32, window.lanes}) <
             convert(channels - channel, DType::Int32);
    }
    std::vector<code::Variable> sums;
    sums.reserve(window.pixels);
    for (int j = 0; j < window.pixels; ++j)
      sums.emplace_back(builder.constant({window.dtype, window.lanes}, 0.0));
    builder.loop(0, rows, 1, [&](Register row) {
      const auto read = [&](int entry) {
        const Register address =
            load_address(offset(table, row * window.entries()), entry, window.dtype);
        return load(offset(address, channel), window.lanes, mask);
      };
      std::vector<Register> weights(window.taps);
      for (int k = 0; k < window.taps; ++k) weights[k] = read(k);
      for (int i = 0; i < window.inputs(); ++i) {
        const Register input = read(window.taps + i);
        for (int k = 0; k < window.taps; ++k) {
          const int start = i - (k * window.tap_step);
          const int j = start / window.pixel_step;
          if (start < 0 || start % window.pixel_step != 0 || j >= window.pixels) continue;
          sums[j].set(multiply_add(input, weights[k], sums[j].get()));
        }
      }
    });
    for (int j = 0; j < window.pixels; ++j)
      store(offset(offset(results, channel), j * kMostChannels), sums[j].get());
  });
  return std::move(builder).finish(text("stencil_{}x{}_{}_{}_{}_{:d}", window.pixels, window.taps,
                                        window.pixel_step, window.tap_step, name_of(window.dtype),
                                        window.masks_channels));
}

struct Stencil {
  Window window;
  TermRef input;
  TermRef weight;
  Shape row_conditions;
  Shape input_conditions;  // Those that depend on the place within a row.
};

// Whether a step along `slow` moves every size as far as a whole number of steps along `fast`.
std::optional<int> step_ratio(const Shape& sizes, const Size& slow, const Size& fast) {
  for (int ratio = 1; ratio <= kLongestStep; ++ratio) {
    if (std::ranges::all_of(sizes, [&](const Size& size) {
          const auto step = stride_along(size, fast);
          return step && !has_counters(*step) && stride_along(size, slow) == *step * ratio;
        })) {
      return ratio;
    }
  }
  return std::nullopt;
}

std::optional<Stencil> match(const loop::Kernel& kernel, const Target& target) {
  const loop::Pass& pass = kernel.passes[0];
  const loop::Store& store = pass.stores[0];
  if (kernel.loops.size() < 2 || pass.loops.empty() || pass.stores.size() > 1 ||
      store.mode != loop::Store::Mode::Reduce || store.combiner != Primitive::Add ||
      store.value->dtype != DType::Float32 ||
      !provably_at_most(iterations(pass.loops), kLongestFloatSum)) {
    return std::nullopt;
  }
  const Loop& channel = kernel.loops.back();
  const Loop& pixel = kernel.loops[kernel.loops.size() - 2];
  const Loop& tap = pass.loops.back();
  const bool is_padded = store.value->kind == Term::Kind::Guarded;
  if (is_padded && (store.value->operands[1]->kind != Term::Kind::Constant ||
                    as_double(store.value->operands[1]->number) != 0)) {
    return std::nullopt;
  }
  const Term& product = is_padded ? *store.value->operands[0] : *store.value;
  const auto is_contiguous = [&](const TermRef& term) {
    return term->is_direct_load() && stride_along(term->offset(), channel.counter) == Size(1);
  };
  if (!product.is(Primitive::Multiply) || !std::ranges::all_of(product.operands, is_contiguous) ||
      depends_on(product.operands[1]->offset(), pixel.counter) || !tap.extent.is_constant() ||
      tap.extent.constant() < 2 || tap.extent.constant() > kMostTaps) {
    return std::nullopt;
  }

  Stencil stencil{.input = product.operands[0], .weight = product.operands[1]};
  for (const Size& condition : store.value->sizes) {
    if (depends_on(condition, channel.counter)) return std::nullopt;
    const bool is_within_row =
        depends_on(condition, pixel.counter) || depends_on(condition, tap.counter);
    (is_within_row ? stencil.input_conditions : stencil.row_conditions).push_back(condition);
  }
  Shape moving = stencil.input_conditions;
  moving.push_back(stencil.input->offset());
  const std::optional<int> pixel_step = step_ratio(moving, pixel.counter, tap.counter);
  const std::optional<int> tap_step =
      pixel_step ? 1 : step_ratio(moving, tap.counter, pixel.counter);
  if (!tap_step) return std::nullopt;

  const auto taps = static_cast<int>(tap.extent.constant());
  const Size most = std::min(kMostPixels, target.vector_registers - taps - 2);
  const Size pixels = pixel.extent.is_constant()
                          ? ceil_divide(pixel.extent, ceil_divide(pixel.extent, most))
                          : most;
  const int lanes = target.lanes(DType::Float32);
  stencil.window = {
      DType::Float32,         lanes,     static_cast<int>(pixels.constant()),        taps,
      pixel_step.value_or(1), *tap_step, channel.extent.known_divisor() % lanes != 0};
  return stencil;
}

class StencilGenerator {
 public:
  StencilGenerator(Emitter& emitter, const loop::Kernel& kernel, Stencil stencil)
      : emitter_(emitter),
        builder_(emitter.builder()),
        kernel_(kernel),
        stencil_(std::move(stencil)),
        window_(stencil_.window),
        channel_(kernel.loops.back()),
        pixel_(kernel.loops[kernel.loops.size() - 2]),
        tap_(kernel.passes[0].loops.back()),
        rows_(kernel.passes[0].loops.begin(), kernel.passes[0].loops.end() - 1),
        table_(emitter.scratch(DType::Int64, iterations(rows_) * window_.entries())),
        counts_(emitter.scratch(DType::Int64, 2)),
        sums_(emitter.scratch(window_.dtype, std::int64_t{window_.pixels} * kMostChannels)) {}

  Size run() {
    // Blocks of channels come first, so that a thread's weights stay in its cache.
    loop::Loops loops = kernel_.loops;
    std::rotate(loops.begin(), loops.end() - 1, loops.end());
    const Cover cover{window_.lanes, 2 * window_.lanes};
    Shape blocks(loops.size(), 1);
    blocks.front() = even_block(channel_.extent, kMostChannels, cover.wide);
    blocks.back() = std::int64_t{window_.pixels} * kMostPixels;
    return for_each_task(emitter_, loops, blocks, [&](std::span<const Span> spans) {
      const Span& channels = spans.front();
      store(offset(counts_, 1), channels.limit - channels.first);
      for_each(emitter_, spans.subspan(1, spans.size() - 2), [&] {
        builder_.loop(spans.back().first, spans.back().limit, window_.pixels, [&](Register first) {
          const Span pixels{pixel_, first, min(first + window_.pixels, spans.back().limit)};
          list_rows(pixels, channels);
          emitter_.call(write_subroutine(window_), std::array{table_, sums_, counts_});
          emit_epilogue(pixels, channels, cover);
        });
      });
    });
  }

 private:
  // Rows in the padding are left out, and inputs in the padding read zeros.
  void list_rows(const Span& pixels, const Span& channels) {
    const auto at_channel = emitter_.bind(channel_.counter, channels.first);
    const code::Variable listed(builder_.index(0));
    const auto list_row = [&] {
      const Register entry = offset(table_, listed.get() * window_.entries());
      for (int k = 0; k < window_.taps; ++k) {
        const auto at_tap = emitter_.bind(tap_.counter, builder_.index(k));
        store_address(offset(entry, k), emitter_.address(*stencil_.weight));
      }
      const Register unused = (pixels.first + window_.pixels - pixels.limit) * window_.pixel_step;
      builder_.loop(0, window_.inputs(), 1, [&](Register i) {
        // Whichever counter has a step of one walks along the row, also past its own extent.
        const bool by_tap = window_.tap_step == 1;
        const auto at_pixel =
            emitter_.bind(pixel_.counter, by_tap ? pixels.first : pixels.first + i);
        const auto at_tap = emitter_.bind(tap_.counter, by_tap ? i : builder_.index(0));
        Register inside = i < window_.inputs() - unused;
        if (const Register holds = emitter_.holds(stencil_.input_conditions))
          inside = inside & holds;
        store_address(
            offset(offset(entry, i), window_.taps),
            select(inside, emitter_.address(*stencil_.input), builder_.zeros(window_.dtype)));
      });
      listed.set(listed.get() + 1);
    };
    for_each(emitter_, rows_, [&] {
      if (const Register holds = emitter_.holds(stencil_.row_conditions)) {
        builder_.branch(holds, list_row);
      } else {
        list_row();
      }
    });
    store(counts_, listed.get());
  }

  void emit_epilogue(const Span& pixels, const Span& channels, Cover cover) {
    for_each(emitter_, {&pixels, 1}, [&] {
      const Register sums =
          offset(sums_, (emitter_.index(pixel_.counter) - pixels.first) * kMostChannels);
      for_each_strip(emitter_, channels, cover, [&] {
        const Register sum = load(offset(sums, emitter_.index(channel_.counter) - channels.first),
                                  emitter_.strip().lanes);
        emitter_.commit(kernel_.passes[0].stores[0], sum);
        for (const loop::Pass& pass : std::span(kernel_.passes).subspan(1))
          emit_in_order(emitter_, pass);
      });
    });
  }

  Emitter& emitter_;
  code::Builder& builder_;
  const loop::Kernel& kernel_;
  Stencil stencil_;
  Window window_;
  Loop channel_;
  Loop pixel_;
  Loop tap_;
  loop::Loops rows_;
  Register table_;
  Register counts_;
  Register sums_;
};

}  // namespace

std::optional<Size> emit_stencil(Emitter& emitter, const loop::Kernel& kernel) {
  std::optional<Stencil> stencil = match(kernel, emitter.target());
  if (!stencil) return std::nullopt;
  return StencilGenerator(emitter, kernel, std::move(*stencil)).run();
}

}  // namespace firesteel::cpu
