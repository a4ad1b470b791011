"""The operator table against PyTorch's own registry."""

import importlib

import operator_page
import pytest
import torch
from expectations import ANY_TIE, FALLBACKS, SKIPS, UNINITIALISED
from harness import IS_PINNED_TORCH
from samples import ENTRIES, VARIANTS

from firesteel import _core


def find(name):
    space, operator, overload = name.split(".")
    return getattr(getattr(getattr(torch.ops, space), operator), overload)


def test_every_core_operator_is_lowered():
    core = set()
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::"):
            operator = find(name.replace("::", ".") + ("" if "." in name else ".default"))
            if torch.Tag.core in operator.tags:
                core.add(str(operator))
    assert len(core) > 150
    assert {name for name in core if not _core.has_operator(name)} == set()


def same_default(written, argument):
    if written is None or not argument.has_default_value():
        return written is None and not argument.has_default_value()
    if written in ("int64", "'contiguous_format'"):  # The schema holds enumerators as numbers.
        return argument.default_value == (4 if written == "int64" else 0)
    ours, theirs = eval(written), argument.default_value
    return ours == theirs or (isinstance(theirs, list) and theirs == [ours] * len(theirs))


def test_parameters_and_defaults_are_those_of_the_schema():

    importlib.import_module("torch._inductor.inductor_prims")  # It defines prims.fma.
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    importlib.import_module("torchvision")
    importlib.import_module("transformers.integrations.moe")
    differing = []
    for name, parameters, _ in _core.list_operators():
        ours = [(*part.split("="), None)[:2] for part in parameters.split(", ")]
        try:
            schema = find(name)._schema
        except AttributeError:
            assert not IS_PINNED_TORCH, name  # Other releases lack some operators.
            continue
        if name.startswith("aten._weight_int4pack_mm_for_cpu"):
            ours = ours[:-2]  # The tracer adds the order in which this CPU packs.
        if name.endswith("dist_backward.default") and torch.__version__ < "2.14":
            ours[0] = ("grad", None)  # Autograd passes it by position.
        if [part[0] for part in ours] != [argument.name for argument in schema.arguments] or any(
            not same_default(written, argument)
            for (_, written), argument in zip(ours, schema.arguments, strict=True)
        ):
            differing.append(f"({parameters}) for {schema}")
    assert not differing, "\n".join(differing)


def test_the_page_of_operators_is_current():
    message = "run tests/python/operators/operator_page.py"
    assert operator_page.PATH.read_text() == operator_page.render(), message


@pytest.mark.skipif(not IS_PINNED_TORCH, reason="other releases have other entries")
@pytest.mark.parametrize("names", [ANY_TIE, FALLBACKS, SKIPS, UNINITIALISED])
def test_expectations_name_entries_that_exist(names):
    for name in names:
        entry, _, variant = name.partition("-")
        assert entry in ENTRIES
        assert not variant or variant in VARIANTS


def test_four_in_five_float32_entries_are_held_to_compiling():
    entries = [name for name, entry in ENTRIES.items() if VARIANTS["float32"].applies_to(entry)]
    excused = [name for name in entries if name in FALLBACKS or name in SKIPS]
    assert len(excused) < 0.2 * len(entries)
