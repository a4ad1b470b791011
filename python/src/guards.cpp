#include "guards.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "tensor_view.h"

namespace firesteel::python {
namespace {

bool has_type(PyObject* object, nb::handle type) {
  return reinterpret_cast<PyObject*>(Py_TYPE(object)) == type.ptr();
}

// Gives the entry of `dict` at or after `position`. The position may be stale.
bool entry_at(PyObject* dict, Py_ssize_t position, PyObject*& key, PyObject*& value) {
  return PyDict_Next(dict, &position, &key, &value) != 0;
}

// No two states of any dicts have the same one. 0 where Python does not keep it.
std::uint64_t version_of([[maybe_unused]] PyObject* dict) {
#if PY_VERSION_HEX < 0x030C0000
  return reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#else
  return 0;
#endif
}

// The other objects of any cycle are Python's own, and break it.
int traverse_guards(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<Guards>(self)->traverse(visit, arg) : 0;
}

constexpr int kLineBytes = 64;
// Enough to keep the memory system busy. A processor drops the prefetches that it has no room for.
constexpr std::size_t kLinesAhead = 24;
// An object has its type and its dict within this distance of its address.
constexpr int kHeaderBytes = 32;
constexpr int kDictBytes = 24;

}  // namespace

bool is_same_constant(nb::handle a, nb::handle b) {
  if (a.is(b)) return true;
  if (!has_type(a.ptr(), b.type())) return false;
  if (PyFloat_Check(a.ptr())) {
    return std::bit_cast<std::uint64_t>(PyFloat_AsDouble(a.ptr())) ==
           std::bit_cast<std::uint64_t>(PyFloat_AsDouble(b.ptr()));
  }
  if (PyTuple_Check(a.ptr())) {
    const Py_ssize_t size = PyTuple_Size(a.ptr());
    if (size != PyTuple_Size(b.ptr())) return false;
    for (Py_ssize_t i = 0; i < size; ++i) {
      if (!is_same_constant(PyTuple_GetItem(a.ptr(), i), PyTuple_GetItem(b.ptr(), i))) return false;
    }
    return true;
  }
  // A class written in Python may call anything equal.
  const auto flags = PyType_GetFlags(Py_TYPE(a.ptr()));
  return (flags & Py_TPFLAGS_HEAPTYPE) == 0 && a.equal(b);
}

struct Guards::Run {
  // They own their objects, since another thread may run during a step that calls a function.
  std::vector<nb::object> registers;
  std::vector<std::pair<int, std::int64_t>> sizes;  // Each of `sizes_`, with the value found.
  std::vector<std::int64_t> symbols;
  std::size_t lines_touched = 0;
};

Guards::Guards(int root_count, std::vector<nb::object> pinned, int symbol_count)
    : register_count_(root_count + static_cast<int>(pinned.size())),
      symbol_count_(symbol_count),
      pinned_(std::move(pinned)) {}

void Guards::add_step(Look look, int source, nb::object operand, const nb::list& entries) {
  steps_.push_back({.operand = std::move(operand),
                    .source = source,
                    .first_entry = static_cast<std::int32_t>(entries_.size()),
                    .entry_count = static_cast<std::int32_t>(entries.size()),
                    .varying_count = 0,
                    .look = look});
  for (const nb::handle entry : entries) {
    const auto expect = nb::cast<Expect>(entry[1]);
    int index = nb::cast<int>(entry[3]);
    if (expect == Expect::Load) register_count_ = std::max(register_count_, index + 1);
    if (expect == Expect::Integer) {
      index = static_cast<int>(sizes_.size());
      sizes_.push_back(nb::cast<Size>(entry[2]));
    }
    entries_.push_back({.key = entry[0], .payload = entry[2], .index = index, .expect = expect});
    if (expect != Expect::Constant && expect != Expect::Anything) {
      steps_.back().varying_count = static_cast<int>(entries_.size()) - steps_.back().first_entry;
    }
  }
}

std::int64_t Guards::add_extent(const Size& size) {
  if (size.is_constant()) return size.constant();
  sizes_.push_back(size);
  return -std::ssize(sizes_);
}

void Guards::add_tensor(int source, int gpu, DType dtype, const Shape& shape,
                        const Shape& strides) {
  tensors_.push_back(
      {source, gpu, dtype, static_cast<int>(shape.size()), static_cast<int>(extents_.size())});
  for (const Size& size : shape) extents_.push_back(add_extent(size));
  for (const Size& stride : strides) extents_.push_back(add_extent(stride));
}

void Guards::finish(std::vector<int> distinct, std::vector<int> collected) {
  distinct_ = std::move(distinct);
  collected_ = std::move(collected);
}

nb::object Guards::match(const nb::tuple& roots) {
  Run run;
  run.registers.reserve(register_count_);
  for (const nb::handle root : roots) run.registers.push_back(nb::borrow(root));
  run.registers.insert(run.registers.end(), pinned_.begin(), pinned_.end());
  run.registers.resize(register_count_);
  if (!holds(run)) return nb::none();

  nb::object found = nb::steal(PyTuple_New(std::ssize(collected_) + symbol_count_));
  Py_ssize_t position = 0;
  for (const int index : collected_) {
    PyTuple_SetItem(found.ptr(), position++, run.registers[index].inc_ref().ptr());
  }
  for (const std::int64_t value : run.symbols) {
    PyTuple_SetItem(found.ptr(), position++, PyLong_FromLongLong(value));
  }
  return found;
}

int Guards::traverse(visitproc visit, void* arg) const {
  for (const nb::object& object : pinned_) Py_VISIT(object.ptr());
  for (const Step& step : steps_) {
    Py_VISIT(step.operand.ptr());
    Py_VISIT(step.last_key.ptr());
  }
  for (const Entry& entry : entries_) {
    Py_VISIT(entry.key.ptr());
    Py_VISIT(entry.payload.ptr());
  }
  return 0;
}

void Guards::touch(const void* address, int offset, Run& run) {
  const std::size_t line = run.lines_touched++;
  if (line + kLinesAhead < footprint_.size()) __builtin_prefetch(footprint_[line + kLinesAhead]);
  if (line == footprint_.size()) footprint_.emplace_back();
  footprint_[line] = static_cast<const char*>(address) + offset;
}

bool Guards::holds(Run& run) {
  const auto fail = [&](int changed) {
    changed_register_ = changed;
    return false;
  };
  for (Step& step : steps_) {
    if (!take(step, run)) return fail(step.source);
  }
  for (const TensorStep& step : tensors_) {
    if (!fits(step, run)) return fail(step.source);
  }
  if (!are_distinct(run)) return fail(-1);

  run.symbols.resize(symbol_count_);
  for (const auto& [index, value] : run.sizes) {
    const Atom* const atom = sizes_[index].as_atom();
    if (atom == nullptr || !atom->is_symbol()) continue;
    if (value < atom->range.low || value > atom->range.high) return fail(-1);
    run.symbols[atom->id] = value;
  }
  const auto agrees = [&](const auto& found) {
    return evaluate(sizes_[found.first], run.symbols) == found.second;
  };
  const auto is_true = [&](const Size& holds) { return evaluate(holds, run.symbols) != 0; };
  return (std::ranges::all_of(run.sizes, agrees) && std::ranges::all_of(conditions_, is_true)) ||
         fail(-1);
}

bool Guards::take(Step& step, Run& run) {
  PyObject* const object = run.registers[step.source].ptr();
  if (step.look == Look::Attributes) touch(object, -kHeaderBytes, run);
  switch (step.look) {
    case Look::Names:
    case Look::Items: return take_dict(step, object, run);
    case Look::Elements: return take_elements(step, object, run);
    case Look::Attributes:
    case Look::Result: break;
  }
  const bool wants_dict = step.look == Look::Attributes;
  const nb::object found =
      nb::steal(wants_dict ? PyObject_GenericGetDict(object, nullptr)
                           : PyObject_CallFunctionObjArgs(step.operand.ptr(), object, nullptr));
  if (!found.is_valid()) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
    return false;
  }
  return wants_dict ? take_dict(step, found.ptr(), run)
                    : accept(entries_[step.first_entry], found.ptr(), run);
}

bool Guards::take_dict(Step& step, PyObject* dict, Run& run) {
  if (step.look != Look::Items) touch(dict, kDictBytes, run);
  const std::uint64_t version = version_of(dict);
  if (version != 0 && version == step.version) {
    const auto varying = std::span(entries_).subspan(step.first_entry, step.varying_count);
    return std::ranges::all_of(varying, [&](const Entry& entry) {
      return entry.expect == Expect::Constant || accept(entry, entry.found, run);
    });
  }
  step.version = 0;
  const bool holds =
      step.look == Look::Items ? take_items(step, dict, run) : take_names(step, dict, run);
  if (holds) step.version = version;
  return holds;
}

// Keys mostly lie where they lay at the last call, so nothing has to be hashed.
bool Guards::take_names(Step& step, PyObject* dict, Run& run) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  const auto has_same_end = [&] {
    Py_ssize_t position = step.last_position;
    return PyDict_Next(dict, &position, &key, &value) != 0 && key == step.last_key.ptr() &&
           !entry_at(dict, position, key, value);
  };
  const Py_ssize_t size = PyDict_Size(dict);
  const bool has_same_keys = size == step.size && (size == 0 || has_same_end());
  if (!has_same_keys && !find_names(step, dict)) return false;
  for (Entry& entry : std::span(entries_).subspan(step.first_entry, step.entry_count)) {
    if (!entry_at(dict, entry.position, key, value) || key != entry.key.ptr()) {
      if (!find_names(step, dict)) return false;
      entry_at(dict, entry.position, key, value);
    }
    entry.found = value;
    if (!accept(entry, value, run)) return false;
  }
  return true;
}

// Whether the keys of `dict` that are among the step's names are those of its entries.
bool Guards::find_names(Step& step, PyObject* dict) {
  step.size = -1;
  const std::span entries = std::span(entries_).subspan(step.first_entry, step.entry_count);
  nb::dict wanted;
  for (std::size_t i = 0; i < entries.size(); ++i) wanted[entries[i].key] = i;
  std::size_t count = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0, next = 0; PyDict_Next(dict, &next, &key, &value) != 0; at = next) {
    step.last_key = nb::borrow(key);
    step.last_position = static_cast<std::int32_t>(at);
    if (!step.operand.is_none() && PySet_Contains(step.operand.ptr(), key) == 0) continue;
    if (!wanted.contains(nb::handle(key))) return false;
    Entry& entry = entries[nb::cast<std::size_t>(wanted[nb::handle(key)])];
    entry.key = nb::borrow(key);
    entry.position = static_cast<std::int32_t>(at);
    ++count;
  }
  if (count != entries.size()) return false;
  step.size = static_cast<std::int32_t>(PyDict_Size(dict));
  return true;
}

bool Guards::take_items(const Step& step, PyObject* dict, Run& run) {
  if (PyDict_Size(dict) != step.entry_count) return false;
  Py_ssize_t position = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Entry& entry : std::span(entries_).subspan(step.first_entry, step.entry_count)) {
    if (PyDict_Next(dict, &position, &key, &value) == 0) return false;
    entry.found = value;
    if (!is_same_constant(key, entry.key) || !accept(entry, value, run)) return false;
  }
  return true;
}

bool Guards::take_elements(const Step& step, PyObject* sequence, Run& run) {
  const bool is_list = PyList_Check(sequence);
  if ((is_list ? PyList_Size(sequence) : PyTuple_Size(sequence)) != step.entry_count) return false;
  for (int i = 0; i < step.entry_count; ++i) {
    PyObject* const element = is_list ? PyList_GetItem(sequence, i) : PyTuple_GetItem(sequence, i);
    if (!accept(entries_[step.first_entry + i], element, run)) return false;
  }
  return true;
}

bool Guards::accept(const Entry& entry, PyObject* found, Run& run) {
  switch (entry.expect) {
    case Expect::Constant:
      return found == entry.payload.ptr() || is_same_constant(found, entry.payload);
    case Expect::EmptyDict:
      touch(found, 0, run);
      return has_type(found, entry.payload) && PyDict_Size(found) == 0;
    case Expect::Same: return found == run.registers[entry.index].ptr();
    case Expect::Load:
      touch(found, 0, run);
      run.registers[entry.index] = nb::borrow(found);
      return has_type(found, entry.payload);
    case Expect::Anything: return true;
    case Expect::Integer: break;
  }
  std::int64_t value = 0;
  if (!PyLong_CheckExact(found) || !nb::try_cast(nb::handle(found), value)) return false;
  run.sizes.emplace_back(static_cast<int>(entry.index), value);
  return true;
}

bool Guards::fits(const TensorStep& step, Run& run) {
  const std::optional<Located> located = try_to_locate(run.registers[step.source]);
  if (!located || located->gpu != step.gpu) return false;
  const runtime::TensorView* const view = &located->view;
  if (view->dtype != step.dtype || std::ssize(view->shape) != step.rank) return false;
  touch(run.registers[step.source].ptr(), 0, run);
  for (int offset = -kLineBytes; offset <= 2 * kLineBytes; offset += kLineBytes) {
    touch(view->shape.data(), offset, run);
  }
  const auto agrees = [&](int position, std::int64_t found) {
    const std::int64_t extent = extents_[step.first_extent + position];
    if (extent < 0) run.sizes.emplace_back(static_cast<int>(~extent), found);
    return extent < 0 || extent == found;
  };
  for (int axis = 0; axis < step.rank; ++axis) {
    if (!agrees(axis, view->shape[axis])) return false;
    if (view->shape[axis] > 1 && !agrees(step.rank + axis, view->strides[axis])) return false;
  }
  return true;
}

bool Guards::are_distinct(const Run& run) const {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  std::vector<const PyObject*> seen(std::bit_ceil((2 * distinct_.size()) + 1));
  const std::size_t mask = seen.size() - 1;
  for (const int index : distinct_) {
    const PyObject* const object = run.registers[index].ptr();
    std::size_t slot = (reinterpret_cast<std::uintptr_t>(object) * kGoldenRatio) >> 32 & mask;
    for (; seen[slot] != nullptr; slot = (slot + 1) & mask) {
      if (seen[slot] == object) return false;
    }
    seen[slot] = object;
  }
  return true;
}

void bind_guards(nb::module_& module) {
  nb::enum_<Expect>(module, "Expect")
      .value("Constant", Expect::Constant)
      .value("EmptyDict", Expect::EmptyDict)
      .value("Load", Expect::Load)
      .value("Same", Expect::Same)
      .value("Integer", Expect::Integer)
      .value("Anything", Expect::Anything);
  nb::enum_<Look>(module, "Look")
      .value("Names", Look::Names)
      .value("Attributes", Look::Attributes)
      .value("Items", Look::Items)
      .value("Elements", Look::Elements)
      .value("Result", Look::Result);
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse_guards)}, {0, nullptr}}};
  nb::class_<Guards>(module, "Guards", nb::type_slots(slots.data()))
      .def(nb::init<int, std::vector<nb::object>, int>())
      .def("add_step", &Guards::add_step, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("add_tensor", &Guards::add_tensor)
      .def("add_condition", &Guards::add_condition)
      .def("finish", &Guards::finish)
      .def("match", &Guards::match)
      .def_prop_ro("changed_register", &Guards::changed_register);
  module.def("is_same_constant", is_same_constant, nb::arg().none(), nb::arg().none());
}

}  // namespace firesteel::python
