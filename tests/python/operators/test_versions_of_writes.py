"""Every operator of the table that writes in place moves the versions that eager moves."""

import copy

import pytest
import torch
from harness import Activity, compile_strictly
from samples import is_selected
from torch.utils._pytree import tree_leaves

from firesteel import _core

pytestmark = pytest.mark.filterwarnings("ignore")

# Arguments by their name and type in the schema, where the type alone does not say enough.
PARTICULAR = {
    "dim: int": 0,
    "index: Tensor": torch.tensor([2, 0, 1]),
    "indices: Tensor": torch.tensor([2, 0, 1]),
    "indices: List[Optional[Tensor]]": [torch.tensor([2, 0, 1])],
    "mask: Tensor": torch.tensor([True, False, True]),
    "mat: Tensor": torch.ones(3, 3),
    "reduce: str": "prod",
    "rounding_mode: Optional[str]": "floor",
    "scalars: Tensor": torch.tensor([1.0, 2.0]),
}
PER_CHANNEL = ("weight", "bias", "running_mean", "running_var", "vec", "vec1", "vec2")


def overload(name):
    packet, _, variant = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def may_move_versions(operator):
    if not _core.has_operator(str(operator)) or torch.Tag.inplace_view in operator.tags:
        return False
    arguments = operator._schema.arguments
    return "_foreach_" in str(operator) or any(a.is_write and not a.kwarg_only for a in arguments)


NAMES = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
WRITERS = [name for name in NAMES if may_move_versions(overload(name))]


def made_up(argument, dtype, shape):
    def tensor():
        return (torch.rand(shape) * 0.9 + (not dtype.is_floating_point)).to(dtype)

    by_type = {
        "Tensor": tensor,
        "Optional[Tensor]": tensor,
        "List[Tensor]": lambda: [tensor(), tensor()],
        "number": lambda: 1,
        "Optional[number]": lambda: 1,
        "List[number]": lambda: [1, 2],
        "float": lambda: 0.5,
        "int": lambda: 1,
        "Optional[int]": lambda: 2,
        "bool": lambda: True,
    }
    if (key := f"{argument.name}: {argument.type}") in PARTICULAR:
        return copy.deepcopy(PARTICULAR[key])
    return by_type.get(str(argument.type), lambda: None)()


def moved(function, arguments):
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
    before = [tensor._version for tensor in tensors]
    function(**arguments)
    return [tensor._version > version for tensor, version in zip(tensors, before, strict=True)]


def candidates(operator):
    """Arguments that eager may accept."""
    needed = [
        argument
        for argument in operator._schema.arguments
        if not argument.has_default_value() or argument.name == "min"
    ]
    for dtype in (torch.float32, torch.int64, torch.float64):
        for shape in ((3,), (3, 3), (3, 3, 3)):
            arguments = {a.name: made_up(a, dtype, shape) for a in needed}
            if operator is torch.ops.aten.addbmm_.default:
                arguments["self"] = torch.ones(3, 3)
            yield arguments
            yield arguments | ({"reduce": "add"} if "reduce" in arguments else {})
            yield {
                name: value[0].clone() if name in PER_CHANNEL and torch.is_tensor(value) else value
                for name, value in arguments.items()
            }
            for name, value in arguments.items():
                if isinstance(value, torch.Tensor) and name != "self":
                    yield arguments | {name: value.flatten()[0].clone()}


@pytest.mark.parametrize("name", [name for name in WRITERS if is_selected(name, "versions")])
def test_versions_move_as_in_eager(name):
    def call(**given):
        keywords = {key: given.pop(key) for key in keyword_only if key in given}
        return callee(*given.values(), **keywords)

    operator = overload(name)
    # FX cannot write the name random_.from.
    callee = operator.overloadpacket if name.endswith(".from") else operator
    keyword_only = [argument.name for argument in operator._schema.arguments if argument.kwarg_only]
    for arguments in candidates(operator):
        try:
            expected = moved(call, copy.deepcopy(arguments))
        except (IndexError, RuntimeError, ValueError):
            continue
        activity = Activity()
        assert moved(compile_strictly(call), arguments) == expected
        assert activity.native_calls == 1
        return
    pytest.fail("eager accepts none of the made-up arguments")
