#include "backends/cpu/depthwise/stencil.h"

#include <algorithm>
#include <array>

#include "backends/cpu/depthwise/grouped.h"
#include "backends/cpu/depthwise/stencil_window.h"
#include "backends/cpu/emit/pass.h"
#include "backends/cpu/emit/prefetch.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

using loop::Loop;
using loop::Term;
using loop::TermRef;
using vector_ir::Register;

// A row with no more than this is too short to be worth a thread's while.
constexpr int kShortRow = 8;
constexpr int kWindowsInATask = 8;
constexpr int kMostTaps = 7;
constexpr int kLongestStep = 4;

struct Stencil {
  loop::Kernel kernel;
  Window window;  // Its number of pixels is left to the schedule.
  TermRef input;
  TermRef weight;
  Shape row_conditions;
  Shape input_conditions;  // Those that depend on the place within a row.
};

const Loop& pixel_loop(const loop::Kernel& kernel) { return kernel.loops.rbegin()[1]; }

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

// The windows of a depthwise convolution, if its strides and taps suit them.
std::optional<Stencil> stencil_of(const loop::Kernel& kernel, const Target& target) {
  const loop::Pass& pass = kernel.passes[0];
  const loop::Store& store = pass.stores[0];
  if (!std::get<loop::Nest>(kernel.form).is_depthwise || kernel.loops.size() < 2 ||
      store.value->dtype != DType::Float32 ||
      !provably_at_most(iterations(pass.loops), kLongestFloatSum)) {
    return std::nullopt;
  }
  const Loop& channel = kernel.loops.back();
  const Loop& pixel = pixel_loop(kernel);
  const Loop& tap = pass.loops.back();
  const bool is_padded = store.value->kind == Term::Kind::Guarded;
  const Term& product = is_padded ? *store.value->operands[0] : *store.value;
  if (product.kind == Term::Kind::Constant) return std::nullopt;  // Every tap is in the padding.
  const auto is_contiguous = [&](const TermRef& term) {
    return term->is_direct_load() && stride_along(term->offset(), channel.counter) == Size(1);
  };
  if (!std::ranges::all_of(product.operands, is_contiguous) ||
      depends_on(product.operands[1]->offset(), pixel.counter) || !tap.extent.is_constant() ||
      tap.extent.constant() < 2 || tap.extent.constant() > kMostTaps) {
    return std::nullopt;
  }

  Stencil stencil{.kernel = kernel, .input = product.operands[0], .weight = product.operands[1]};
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

  const int lanes = target.lanes(DType::Float32);
  stencil.window = {.dtype = DType::Float32,
                    .lanes = lanes,
                    .taps = static_cast<int>(tap.extent.constant()),
                    .pixel_step = pixel_step.value_or(1),
                    .tap_step = *tap_step,
                    .masks_channels = channel.extent.known_divisor() % lanes != 0};
  return stencil;
}

std::optional<Stencil> stencil_of(const Problem& problem) {
  if (std::holds_alternative<loop::Nest>(problem.kernel.form)) {
    return stencil_of(problem.kernel, problem.target);
  }
  const std::optional<GroupedAsDepthwise> grouped = as_depthwise(problem);
  if (!grouped) return std::nullopt;
  std::optional<Stencil> stencil = stencil_of(grouped->kernel, problem.target);
  if (stencil) {
    stencil->window.group = grouped->group;
    stencil->window.stride_in_group = grouped->weight_stride;
  }
  return stencil;
}

Stencil required_stencil_of(const Problem& problem) {
  std::optional<Stencil> stencil = stencil_of(problem);
  if (!stencil) fail(ErrorKind::Internal, "a depthwise schedule for another kind of kernel");
  return std::move(*stencil);
}

Cover cover_channels(int lanes) { return {lanes, 2 * lanes}; }

// Equal windows along a row, of at most so many pixels.
int even_window(const loop::Kernel& kernel, int most) {
  const Size& row = pixel_loop(kernel).extent;
  if (!row.is_constant()) return most;
  return static_cast<int>(ceil_divide(row, ceil_divide(row, most)).constant());
}

// Threads that divide the image's rows mostly read what they wrote themselves. But if weights serve
// few pixels, or a window's rows outgrow the cache, they divide the channels.
bool is_shared_by_rows(const loop::Kernel& kernel, const Window& window, const Target& target) {
  const loop::Loops& taps = kernel.passes[0].loops;
  const Size& pixels = pixel_loop(kernel).extent;
  const Size elements = loop::iterations({taps.begin(), taps.end() - 1}) * window.tap_step *
                        pixels * kernel.loops.back().extent;
  return pixels.hint() > kShortRow &&
         elements.hint() * byte_size(window.dtype) <= target.level2_bytes / 2;
}

// A window, and the pixel up to which it serves.
struct Stretch {
  Window window;
  std::int64_t limit;
};

// The windows along a row, each made for its own padding. None unless the row's sizes are
// constants.
std::vector<Stretch> fixed_windows(const Stencil& stencil, const loop::Kernel& kernel) {
  const Loop& pixel = pixel_loop(kernel);
  const Loop& tap = kernel.passes[0].loops.back();
  const Window& general = stencil.window;
  const Size& walker = general.tap_step == 1 ? tap.counter : pixel.counter;
  const auto is_stride = [](const std::optional<Size>& size) {
    return size && size->is_constant() && size->constant() > 0;
  };
  const std::optional<Size> input_stride = stride_along(stencil.input->offset(), walker);
  const std::optional<Size> weight_stride = stride_along(stencil.weight->offset(), tap.counter);
  if (!pixel.extent.is_constant() || !is_stride(input_stride) || !is_stride(weight_stride))
    return {};

  // The row's inputs from `inside` up to `outside` are not padding.
  std::int64_t inside = 0;
  std::int64_t outside = INT64_MAX;
  for (const Size& condition : stencil.input_conditions) {
    const Size start = substitute(substitute(condition, tap.counter, 0), pixel.counter, 0);
    const Size step = stride_along(condition, walker).value_or(0);
    if (!start.is_constant() || !step.is_constant() || step == 0) return {};
    if (step.constant() > 0) {
      inside = std::max(inside, ceil_divide(-start, step).constant());
    } else {
      outside = std::min(outside, (start / -step).constant() + 1);
    }
  }

  std::vector<Stretch> stretches;
  const std::int64_t pixels = pixel.extent.constant();
  for (std::int64_t first = 0; first < pixels; first += general.pixels) {
    Window window = general;
    window.pixels = static_cast<int>(std::min<std::int64_t>(general.pixels, pixels - first));
    const std::int64_t passed = first * window.pixel_step;
    std::int64_t low = std::max<std::int64_t>(inside - passed, 0);
    std::int64_t limit = std::min<std::int64_t>(outside - passed, window.inputs());
    if (low >= limit) low = limit = 0;
    window.fixed = {input_stride->constant(), weight_stride->constant(), static_cast<int>(low),
                    static_cast<int>(limit)};
    if (stretches.empty() || stretches.back().window != window) stretches.push_back({window});
    stretches.back().limit = first + window.pixels;
  }
  return stretches;
}

class StencilGenerator {
 public:
  StencilGenerator(Emitter& emitter, const loop::Kernel& kernel, Stencil stencil,
                   const DepthwiseSchedule& schedule)
      : emitter_(emitter),
        builder_(emitter.builder()),
        kernel_(kernel),
        schedule_(schedule),
        stencil_(std::move(stencil)),
        window_(stencil_.window),
        channel_(kernel.loops.back()),
        pixel_(pixel_loop(kernel)),
        tap_(kernel.passes[0].loops.back()),
        rows_(kernel.passes[0].loops.begin(), kernel.passes[0].loops.end() - 1),
        stretches_(schedule.fixes_windows ? fixed_windows(stencil_, kernel)
                                          : std::vector<Stretch>{}),
        table_(emitter.scratch(DType::Int64, iterations(rows_) * window_.entries())),
        counts_(emitter.scratch(DType::Int64, 2)),
        sums_(emitter.scratch(window_.dtype, std::int64_t{window_.pixels} * kWindowChannels)) {}

  Size run() {
    const Cover cover = cover_channels(window_.lanes);
    loop::Loops loops(kernel_.loops.begin(), kernel_.loops.end() - 1);
    Shape blocks(loops.size(), 1);
    blocks.back() = window_.pixels * schedule_.windows_in_task;
    const std::ptrdiff_t position = schedule_.divides_channels ? 0 : std::ssize(loops) - 1;
    loops.insert(loops.begin() + position, channel_);
    blocks.insert(blocks.begin() + position, length_of(schedule_.channel_block, channel_.extent));
    return for_each_task(emitter_, loops, blocks, [&](std::span<const Span> spans) {
      const Span& channels = spans[position];
      const Span& row = spans.back();
      std::vector<Span> outer(spans.begin(), spans.end() - 1);
      outer.erase(outer.begin() + position);
      store(offset(counts_, 1), channels.limit - channels.first);
      for_each(emitter_, outer, [&] {
        builder_.loop(row.first, row.limit, window_.pixels, [&](Register first) {
          const Span pixels{pixel_, first, min(first + window_.pixels, row.limit)};
          list_rows(pixels, channels);
          call_subroutine(first, stretches_);
          emit_epilogue(pixels, channels, cover);
        });
      });
    });
  }

 private:
  void call_subroutine(Register first_pixel, std::span<const Stretch> stretches) {
    const auto call = [&] {
      emitter_.call(write_subroutine(stretches.empty() ? window_ : stretches[0].window),
                    std::array{table_, sums_, counts_});
    };
    if (stretches.size() <= 1) {
      call();
    } else {
      builder_.branch(first_pixel < stretches[0].limit, call,
                      [&] { call_subroutine(first_pixel, stretches.subspan(1)); });
    }
  }

  // Rows in the padding are left out.
  void list_rows(const Span& pixels, const Span& channels) {
    const auto at_channel = emitter_.bind(channel_.counter, channels.first);
    const vector_ir::Variable listed(builder_.index(0));
    const auto list_row = [&] {
      if (stretches_.empty()) {
        list_each_address(offset(table_, listed.get() * window_.entries()), pixels);
      } else {
        list_first_addresses(offset(table_, listed.get() * stretches_[0].window.entries()), pixels);
      }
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

  void list_first_addresses(Register entry, const Span& pixels) {
    const auto at_pixel = emitter_.bind(pixel_.counter, pixels.first);
    const auto at_tap = emitter_.bind(tap_.counter, builder_.index(0));
    store_address(entry, emitter_.address(*stencil_.weight));
    store_address(offset(entry, 1), emitter_.address(*stencil_.input));
  }

  // Inputs in the padding read zeros.
  void list_each_address(Register entry, const Span& pixels) {
    for (int k = 0; k < window_.taps; ++k) {
      const auto at_tap = emitter_.bind(tap_.counter, builder_.index(k));
      store_address(offset(entry, k), emitter_.address(*stencil_.weight));
    }
    const Register unused = (pixels.first + window_.pixels - pixels.limit) * window_.pixel_step;
    builder_.loop(0, window_.inputs(), 1, [&](Register i) {
      // Whichever counter has a step of one walks along the row, also past its own extent.
      const bool by_tap = window_.tap_step == 1;
      const auto at_pixel = emitter_.bind(pixel_.counter, by_tap ? pixels.first : pixels.first + i);
      const auto at_tap = emitter_.bind(tap_.counter, by_tap ? i : builder_.index(0));
      Register inside = i < window_.inputs() - unused;
      if (const Register holds = emitter_.holds(stencil_.input_conditions)) inside = inside & holds;
      store_address(
          offset(offset(entry, i), window_.taps),
          select(inside, emitter_.address(*stencil_.input), builder_.zeros(window_.dtype)));
    });
  }

  void emit_epilogue(const Span& pixels, const Span& channels, Cover cover) {
    for_each(emitter_, {&pixels, 1}, [&] {
      const Register sums =
          offset(sums_, (emitter_.index(pixel_.counter) - pixels.first) * kWindowChannels);
      for_each_strip(emitter_, channels, cover, [&] {
        const Register sum = load(offset(sums, emitter_.index(channel_.counter) - channels.first),
                                  emitter_.strip().lanes);
        emitter_.commit(kernel_.passes[0].stores[0], sum);
        for (const loop::Pass& pass : std::span(kernel_.passes).subspan(1))
          emit_in_order(emitter_, pass);
        prefetch_ahead(emitter_, kernel_.passes, channel_.counter, pixel_.counter,
                       builder_.index(window_.pixels));
      });
    });
  }

  Emitter& emitter_;
  vector_ir::Builder& builder_;
  const loop::Kernel& kernel_;
  DepthwiseSchedule schedule_;
  Stencil stencil_;
  Window window_;
  Loop channel_;
  Loop pixel_;
  Loop tap_;
  loop::Loops rows_;
  std::vector<Stretch> stretches_;
  Register table_;
  Register counts_;
  Register sums_;
};

}  // namespace

std::optional<DepthwiseSchedule> choose_depthwise(const Problem& problem) {
  std::optional<Stencil> stencil = stencil_of(problem);
  if (!stencil) return std::nullopt;
  const loop::Kernel& kernel = stencil->kernel;
  Window& window = stencil->window;
  // Beside the sums and a row's weights, the registers hold an input and a mask.
  const int registers = problem.target.vector_registers;
  window.pixels = even_window(kernel, std::min(registers / 2, registers - window.taps - 2));
  return DepthwiseSchedule{.pixels = window.pixels,
                           .windows_in_task = kWindowsInATask,
                           .channel_block = even_block(kernel.loops.back().extent, kWindowChannels,
                                                       cover_channels(window.lanes).wide),
                           .divides_channels = !is_shared_by_rows(kernel, window, problem.target),
                           .fixes_windows = !fixed_windows(*stencil, kernel).empty()};
}

std::vector<DepthwiseSchedule> neighbours(const Problem& problem,
                                          const DepthwiseSchedule& schedule) {
  const loop::Kernel kernel = required_stencil_of(problem).kernel;
  std::vector<DepthwiseSchedule> found;
  vary(found, schedule, &DepthwiseSchedule::pixels,
       {even_window(kernel, (schedule.pixels + 1) / 2), even_window(kernel, 2 * schedule.pixels)});
  const std::int64_t row = typical(pixel_loop(kernel).extent);
  if (schedule.pixels * schedule.windows_in_task < row) {
    vary(found, schedule, &DepthwiseSchedule::windows_in_task, {2 * schedule.windows_in_task});
  }
  // A longer block would not fit the window's sums.
  const int strip = cover_channels(problem.target.lanes(DType::Float32)).wide;
  vary(found, schedule, &DepthwiseSchedule::channel_block,
       {blocks_near(schedule.channel_block, kernel.loops.back().extent, strip).front()});
  vary(found, schedule, &DepthwiseSchedule::divides_channels, {!schedule.divides_channels});
  vary(found, schedule, &DepthwiseSchedule::fixes_windows, {false});
  return found;
}

Workload emit(Emitter& emitter, const Problem& problem, const DepthwiseSchedule& schedule) {
  Stencil stencil = required_stencil_of(problem);
  stencil.window.pixels = schedule.pixels;
  const Size work = work_along_columns(stencil.kernel, stencil.window.lanes) * stencil.window.group;
  return {StencilGenerator(emitter, stencil.kernel, stencil, schedule).run(), work / 2};
}

}  // namespace firesteel::cpu
