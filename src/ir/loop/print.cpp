#include "ir/loop/print.h"

#include <algorithm>
#include <array>

#include "support/text.h"

namespace firesteel::loop {
namespace {

std::string show_size(const Size& size) { return firesteel::to_string(size); }

std::string show_loops(const Loops& loops) {
  return join(loops, [](const Loop& loop) {
    return text("{} < {}", show_size(loop.counter), show_size(loop.extent));
  });
}

std::string_view name_of(Control::Action action) {
  static constexpr std::array kNames = {"require", "find_sizes", "call_out", "if",
                                        "else",    "end",        "start",    "next"};
  return kNames.at(static_cast<std::size_t>(action));
}

class KernelPrinter {
 public:
  KernelPrinter(const Kernel& kernel, const Program& program)
      : kernel_(kernel), program_(program), signature_(signature_of(kernel)) {}

  std::string print() && {
    for (const int id : signature_.buffers) {
      const Buffer& buffer = program_.buffers[id];
      const char* const of_thread = buffer.kind == Buffer::Kind::Row ? "row" : "band";
      line(text("{} b{}: {}[{}]", buffer.is_in_scratch() ? of_thread : "buffer",
                position(signature_.buffers, id), firesteel::name_of(buffer.dtype),
                show_size(buffer.elements)));
    }
    if (kernel_.link == Link::Beside) line("beside the last kernel");
    if (kernel_.band) {
      line(text("{} {}", kernel_.link == Link::Chained ? "in the last kernel's bands" : "in bands",
                show_loops({kernel_.band->loop})));
    }
    line("parallel " + show_loops(kernel_.loops));
    std::visit([&](const auto& form) { print_form(form); }, kernel_.form);
    for (const Pass& pass : kernel_.passes) {
      indent_ = 2;
      line("pass " + show_loops(pass.loops));
      indent_ = 3;
      for (const Store& store : pass.stores) print_store(store);
    }
    return std::move(text_);
  }

 private:
  static std::ptrdiff_t position(const std::vector<int>& ids, int id) {
    return std::ranges::find(ids, id) - ids.begin();
  }

  void line(const std::string& content) {
    text_.append(2 * indent_, ' ').append(content).push_back('\n');
  }

  void print_form(const Nest& nest) {
    if (nest.along_rows) line("along rows");
    if (nest.is_depthwise) line("depthwise");
  }
  void print_form(const Product& product) {
    const std::string left = show(product.left);
    line(text("r0 = sum({}) {} * {}", show_loops(product.depth), left, show(product.right)));
    if (product.dot) {
      line(text("by {} over ({})", firesteel::to_string(product.format),
                show_loops({*product.dot})));
    }
    if (product.left_scale) {
      line("scaled by " + show_all({product.left_scale, product.right_scale, product.group_sum}));
    }
    if (const auto& pairing = product.pairing) {
      line("in pairs by " + show_all({pairing->left_sum, pairing->right_sum, pairing->spread,
                                      pairing->needed_spread}));
    }
  }
  void print_form(const Attention& form) {
    line(text("attention({};{}) {}", show_loops({form.key, form.depth, form.width}),
              firesteel::to_string(form.attributes),
              show_all({form.queries, form.keys, form.values, form.bias, form.mask, form.place})));
    if (const auto& gradient = form.gradient) {
      line("gradient " +
           show_all({gradient->upstream, gradient->key_place, gradient->value_place}));
    }
    if (const auto& blocks = form.blocks) {
      line(text("in blocks of {} by {} {}", blocks->queries, blocks->keys,
                show_all({blocks->kind, blocks->score, blocks->log_total_place})));
    }
  }
  void print_form(const Sort& sort) {
    line(text("sort({} of {}{}) {}", show_size(sort.count), show_size(sort.length),
              sort.descending ? ", descending" : "", show_all({sort.keys, sort.place})));
  }

  void print_form(const Routine& routine) {
    line(text("{} = routine({};{})", show_all(routine.results), show_all(routine.operands),
              firesteel::to_string(routine.attributes)));
  }
  void print_form(const Control& control) {
    line(text(
        "{} = {}({}){}", show_all(control.results), name_of(control.action),
        show_all(control.operands),
        subgraphs_in(control.attributes).empty() ? firesteel::to_string(control.attributes) : ""));
    if (const auto* loop = std::get_if<LoopAttributes>(&control.attributes))
      line("over " + show_loops({{loop->round, loop->count}}));
    for (const SizeCondition& condition : control.conditions)
      line("require " + show_size(condition.holds));
  }

  void print_store(const Store& store) {
    static constexpr std::array kModes = {"", "reduce ", "scan ", "update "};
    const std::string value = show(store.value);
    line(text("{}{} = {}{}{}", show(store.place),
              store.result < 0 ? "" : text(", r{}", store.result),
              kModes[static_cast<std::size_t>(store.mode)],
              store.combiner ? text("{} ", facts(*store.combiner).name) : "", value));
    if (const auto& exact = store.exact) {
      line(text("if not finite, sum({}) {}", show_loops(exact->loops), show(exact->term)));
    }
  }

  std::string show_all(const std::vector<TermRef>& terms) {
    return join(terms, [&](const TermRef& term) { return show(term); });
  }

  // Computations get a line and a name each; the rest is shown in place.
  std::string show(const TermRef& term) {
    if (!term) return "_";
    if (const auto found = names_.find(term.get()); found != names_.end()) return found->second;
    const std::string operands = show_all(term->operands);
    const std::string_view dtype = firesteel::name_of(term->dtype);
    std::string definition;
    switch (term->kind) {
      case Term::Kind::Constant:
        return std::visit([&](auto number) { return text("{}({})", dtype, number); }, term->number);
      case Term::Kind::Index: return text("({})", show_size(term->sizes[0]));
      case Term::Kind::Result: return text("r{}", term->id);
      case Term::Kind::Load:
        return text("b{}[{}{}{}]", position(signature_.buffers, term->id),
                    show_size(term->offset()), operands.empty() ? "" : " + ", operands);
      case Term::Kind::Guarded:
        definition = text("guarded({}; {})", join(term->sizes, show_size), operands);
        break;
      case Term::Kind::Apply:
        definition = text("{}({})", facts(term->primitive).name, operands);
        if (term->id >= 0)
          definition += text(" else fault {}", position(signature_.faults, term->id));
        break;
    }
    std::string name = text("t{}", names_.size());
    line(text("{}: {} = {}", name, dtype, definition));
    return names_[term.get()] = std::move(name);
  }

  const Kernel& kernel_;
  const Program& program_;
  Signature signature_;
  std::unordered_map<const Term*, std::string> names_;
  std::string text_;
  std::size_t indent_ = 1;
};

}  // namespace

std::string to_string(const Kernel& kernel, const Program& program) {
  return KernelPrinter(kernel, program).print();
}

std::string to_string(const Program& program) {
  const auto show_buffer = [&](const Kernel& kernel, int id) {
    const auto origin = kernel.origins.find(id);
    return text("{}{}", name_of_buffer(program.buffers, id),
                origin == kernel.origins.end() ? "" : " + " + show_size(origin->second));
  };
  std::string all;
  for (const Kernel& kernel : program.kernels) {
    all += text("{}({})  {}\n{}", name_of(kernel),
                join(signature_of(kernel).buffers, std::bind_front(show_buffer, std::cref(kernel))),
                join(
                    kernel.lineage.operators, [&](int id) { return program.sources[id]; }, "; "),
                to_string(kernel, program));
  }
  return all;
}

std::string name_of_buffer(const std::vector<Buffer>& buffers, int id) {
  static constexpr std::array kKinds = {"input", "output", "literal", "temporary", "row"};
  const Buffer& buffer = buffers[id];
  if (buffer.kind == Buffer::Kind::Part) {
    return name_of_buffer(buffers, buffer.index) +
           (buffer.start == 0 ? "" : " + " + show_size(buffer.start));
  }
  return text("{}{}", kKinds[static_cast<std::size_t>(buffer.kind)],
              buffer.index >= 0 ? buffer.index : id);
}

std::string name_of(const Kernel& kernel) {
  if (const auto* routine = std::get_if<Routine>(&kernel.form)) return routine->attributes.name;
  if (const auto* control = std::get_if<Control>(&kernel.form))
    return std::string(name_of(control->action));
  std::string_view kind = "sort";
  Loops loops = kernel.loops;
  const auto add = [&](const Loops& more) { loops.insert(loops.end(), more.begin(), more.end()); };
  if (const auto* product = std::get_if<Product>(&kernel.form)) {
    kind = "product";
    add(product->depth);
  } else if (const auto* attention = std::get_if<Attention>(&kernel.form)) {
    kind = attention->gradient ? "gradient" : "attention";
    add({attention->key, attention->depth});
  } else if (const auto* nest = std::get_if<Nest>(&kernel.form)) {
    add(kernel.passes[0].loops);
    kind = nest->along_rows ? "rows" : "columns";
    if (kernel.passes[0].loops.empty()) kind = "map";
  }
  const auto extent = [](const Loop& loop) {
    return loop.extent.is_constant() ? show_size(loop.extent) : "n";
  };
  if (kernel.band) {
    return text("{}_{}_in_{}_bands", kind, join(loops, extent, "x"), extent(kernel.band->loop));
  }
  return text("{}_{}", kind, loops.empty() ? "1" : join(loops, extent, "x"));
}

}  // namespace firesteel::loop
