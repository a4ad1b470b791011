"""Every private interface of PyTorch that Firesteel uses. No other file may name one.

To use another, add a line to a table below, and write `_torch.name` or import the name from here.
Each is looked up when first asked for, so only code that needs Dynamo or SymPy waits for them.
One that this PyTorch lacks raises UnsupportedTorchError, which no caller may swallow.
"""

import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch

from firesteel._errors import UnsupportedTorchError

if TYPE_CHECKING:  # The other names are of type Any.
    from torch._C import DispatchKey as DispatchKey
    from torch._guards import ChainedSource as ChainedSource
    from torch._guards import Guard as Guard
    from torch._guards import Source as Source
    from torch._guards import TracingContext as TracingContext
    from torch._ops import HigherOrderOperator as HigherOrderOperator
    from torch._ops import OpOverload as OpOverload
    from torch._ops import OpOverloadPacket as OpOverloadPacket
    from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
    from torch._subclasses.fake_tensor import FakeTensorMode as FakeTensorMode
    from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

OLDEST, NEWEST = "2.11", "2.16"
RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))

# Our name for each, and "module:attribute". A method or property takes its object as an argument.
_OBJECTS = {
    # Tensors
    "empty_strided_cpu": "torch._C:_dynamo.guards._empty_strided_cpu",
    "has_symbolic_layout": "torch:Tensor._has_symbolic_sizes_strides.__get__",
    "increment_version": "torch._C:_increment_version",
    "is_view": "torch:Tensor._is_view",
    "is_wrapper_subclass": "torch.utils._python_dispatch:is_traceable_wrapper_subclass",
    "is_zero_tensor": "torch:Tensor._is_zerotensor",
    "set_conj": "torch._C:_set_conj",
    "set_neg": "torch._C:_set_neg",
    "storage_address": "torch:UntypedStorage._cdata.__get__",
    "version_of": "torch:Tensor._version.__get__",
    # Operators
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "OpOverload": "torch._ops:OpOverload",
    "OpOverloadPacket": "torch._ops:OpOverloadPacket",
    "assert_scalar": "torch:ops.aten._assert_scalar.default",
    "batch_norm_impl_index": "torch:ops.aten._batch_norm_impl_index.default",
    "check_linalg_errors": "torch:ops.aten._linalg_check_errors.default",
    "conjugate_view": "torch:ops.aten._conj.default",
    "flex_attention": "torch._higher_order_ops.flex_attention:flex_attention",
    "local_scalar_dense": "torch:ops.aten._local_scalar_dense.default",
    "negative_view": "torch:ops.aten._neg_view.default",
    "pack_int4_weights": "torch:ops.aten._convert_weight_to_int4pack_for_cpu.default",
    "product_of_int4_weights": "torch:ops.aten._weight_int4pack_mm_for_cpu.default",
    "reshape_alias": "torch:ops.aten._reshape_alias.default",
    "wait_tensor": "torch:ops._c10d_functional.wait_tensor.default",
    # The dispatcher
    "BelowAutograd": "torch._C:_AutoDispatchBelowAutograd",
    "DispatchKey": "torch._C:DispatchKey",
    "DispatchKeySet": "torch._C:DispatchKeySet",
    "ForceDispatchKeys": "torch._C:_ForceDispatchKeyGuard",
    "dispatch_mode_count": "torch._C:_len_torch_dispatch_stack",
    "dispatch_modes": "torch.utils._python_dispatch:_get_current_dispatch_mode_stack",
    "function_modes": "torch.overrides:_get_current_function_mode_stack",
    "excluded_keys": "torch._C:_dispatch_tls_local_exclude_set",
    "function_mode_count": "torch._C:_len_torch_function_stack",
    "included_keys": "torch._C:_dispatch_tls_local_include_set",
    "DisableFunctionModes": "torch._C:DisableTorchFunction",
    "ExcludeDispatchKey": "torch._C:_SetExcludeDispatchKeyGuard",
    "IncludeDispatchKey": "torch._C:_IncludeDispatchKeyGuard",
    "TorchDispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "disable_current_modes": "torch.utils._python_dispatch:_disable_current_modes",
    "enable_python_dispatcher": "torch._dispatch.python:enable_python_dispatcher",
    "has_kernel": "torch._C:_dispatch_has_kernel",
    "has_kernel_for": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "without_innermost_mode": "torch.utils._python_dispatch:_pop_mode_temporarily",
    "no_dispatch": "torch.utils._mode_utils:no_dispatch",
    # Autograd
    "current_graph_task_id": "torch._C:_current_graph_task_id",
    "current_node": "torch._C:_current_autograd_node",
    "is_plain_backward": "torch.autograd:_is_checkpoint_valid",
    "keeps_graph": "torch._C:_autograd._get_current_graph_task_keep_graph",
    "next_sequence_number": "torch._C:_autograd._get_sequence_nr",
    "queue_callback": "torch.autograd:Variable._execution_engine.queue_callback",
    "saved_tensor_hooks": "torch._C:_autograd._top_saved_tensors_default_hooks",
    "set_grad_enabled": "torch._C:_set_grad_enabled",
    # torch.func
    "current_transform": "torch._C:_functorch.peek_interpreter_stack",
    "get_unwrapped": "torch._C:_functorch.get_unwrapped",
    "is_batched": "torch._C:_functorch.is_batchedtensor",
    "is_functorch_wrapped": "torch._C:_functorch.is_functorch_wrapped_tensor",
    "is_legacy_batched": "torch._C:_functorch.is_legacy_batchedtensor",
    # Fake tensors and symbolic sizes
    "FakeTensor": "torch._subclasses.fake_tensor:FakeTensor",
    "FakeTensorMode": "torch._subclasses.fake_tensor:FakeTensorMode",
    "PythonPrinter": "torch.utils._sympy.printers:PythonPrinter",
    "ShapeEnv": "torch.fx.experimental.symbolic_shapes:ShapeEnv",
    "is_contiguous_or_false": "torch._prims_common:is_contiguous_or_false",
    "suggest_memory_format": "torch._prims_common:suggest_memory_format",
    "CleanDiv": "torch.utils._sympy.functions:CleanDiv",
    "FloorDiv": "torch.utils._sympy.functions:FloorDiv",
    "Max": "torch.utils._sympy.functions:Max",
    "Min": "torch.utils._sympy.functions:Min",
    "Mod": "torch.utils._sympy.functions:Mod",
    "PowByNatural": "torch.utils._sympy.functions:PowByNatural",
    "PythonMod": "torch.utils._sympy.functions:PythonMod",
    # What Dynamo's graphs call
    "CompiledAutogradOp": "torch._dynamo.compiled_autograd:Op",
    "assert_": "torch:_assert",
    "check": "torch:_check",
    "enter_autocast": "torch.amp.autocast_mode:_enter_autocast",
    "enter_inference_mode": "torch.autograd.grad_mode:_enter_inference_mode",
    "exit_inference_mode": "torch.autograd.grad_mode:_exit_inference_mode",
    "get_data": "torch._C:_autograd._get_data_attr",
    "log_api_usage_once": "torch._C:_log_api_usage_once",
    # Dynamo
    "ChainedSource": "torch._guards:ChainedSource",
    "FrameAction": "torch._C:_dynamo.eval_frame._FrameAction",
    "FrameStrategy": "torch._C:_dynamo.eval_frame._FrameExecStrategy",
    "GlobalStateGuard": "torch._C:_dynamo.guards.GlobalStateGuard",
    "GlobalStateSource": "torch._dynamo.source:GlobalStateSource",
    "Guard": "torch._guards:Guard",
    "LocalSource": "torch._dynamo.source:LocalSource",
    "NNModuleSource": "torch._dynamo.source:NNModuleSource",
    "OptimizedModule": "torch._dynamo.eval_frame:OptimizedModule",
    "Source": "torch._guards:Source",
    "TorchDynamoException": "torch._dynamo.exc:TorchDynamoException",
    "TracingContext": "torch._guards:TracingContext",
    "graph_break_reasons": "torch._dynamo.utils:graph_break_reasons",
    "install_guard": "torch._dynamo.guards:install_guard",
    "set_frame_strategy": "torch._C:_dynamo.eval_frame.set_code_exec_strategy",
    # AOTAutograd
    "PlainAOTInput": "torch._functorch._aot_autograd.descriptors:PlainAOTInput",
    "SubclassAOTInput": "torch._functorch._aot_autograd.descriptors:SubclassGetAttrAOTInput",
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "aot_config_patch": "torch._functorch.config:patch",
    "min_cut_partition": "torch._functorch.partitioners:min_cut_rematerialization_partition",
    # Others
    "call_module": "torch.nn:Module._call_impl",
    "dynamo_config_patch": "torch._dynamo.config:patch",
    "float32_precision_of": "torch._C:_get_fp32_precision_getter",
    "is_jit_tracing": "torch._C:_is_tracing",
    "RecordFunction": "torch._C:_profiler._RecordFunctionFast",
    "tree_leaves": "torch.utils._pytree:tree_leaves",
}

# Likewise, but only asked for where there is a GPU. A PyTorch without CUDA lacks some.
_OBJECTS_FOR_GPUS = {
    "empty_strided_cuda": "torch._C:_dynamo.guards._empty_strided_cuda",
    "exchange_gpu": "torch._C:_cuda_exchangeDevice",
    "float32_precision": "torch._C:_get_fp32_precision_getter",
    "raw_stream": "torch._C:_cuda_getCurrentRawStream",
    "restore_gpu": "torch._C:_cuda_maybeExchangeDevice",
}

# Variables that change. Each gives a Variable.
_VARIABLES = {
    "compiled_autograd_is_configured": "torch._dynamo.config:compiled_autograd",
    "compiled_autograd_is_enabled": "torch._dynamo.compiled_autograd:compiled_autograd_enabled",
    "compiled_autograd_is_running": "torch._dynamo.compiled_autograd:in_compiled_autograd_region",
    "dynamo_stance": "torch._dynamo.eval_frame:_stance",
    "forward_mode_level": "torch.autograd.forward_ad:_current_level",
    "profiler_is_on": "torch.autograd.profiler:_is_profiler_enabled",
}

# Attributes that only instances have. Each gives a function that reads it.
_ATTRIBUTES = {
    "kernel_caller_of": "OpOverload._op_dk",
    "node_class_of": "autograd.Function._backward_cls",
    "overload_name_of": "OpOverload._overloadname",
    "schema_of": "OpOverload._schema",
    "sequence_number_getter_of": "autograd.graph.Node._sequence_nr",
    "unsimplified_expression_of": "SymNode._expr",
}

# What is known by its name alone. Each gives a tuple of names, once they are seen to exist.
_NAMES = {
    "compiled_call_attributes": ("torch.nn:Module._compiled_call_impl",),
    "frame_evaluator_setters": ("torch._C:_dynamo.eval_frame.set_eval_frame",),
    "hook_registrars": (
        "torch._C:_FunctionBase._register_hook_dict",
        "torch._C:_FunctionBase.register_hook",
        "torch._C:_FunctionBase.register_prehook",
    ),
    "transform_closers": (
        "torch._C:_functorch._func_decrement_nesting",
        "torch._C:_functorch._grad_decrement_nesting",
        "torch._C:_functorch._jvp_decrement_nesting",
        "torch._C:_functorch._vmap_decrement_nesting",
        "torch.autograd.forward_ad:exit_dual_level",
        "torch:autocast_decrement_nesting",
    ),
    "transform_openers": (
        "torch._C:_functorch._func_increment_nesting",
        "torch._C:_functorch._grad_increment_nesting",
        "torch._C:_functorch._jvp_increment_nesting",
        "torch._C:_functorch._vmap_increment_nesting",
        "torch.autograd.forward_ad:enter_dual_level",
        "torch:autocast_increment_nesting",
    ),
    "version_attributes": ("torch:Tensor._version",),
}

# A local function of Dynamo's, which cannot be looked up.
HOOK_TRAMPOLINE = "_register_hook_trampoline"
# Those through which torch.compiler.disable calls.
DISABLING_FRAMES = ("_fn", "_maybe_set_eval_frame")
# The modules and names of the functions that find an operator, its rule in a mode, or a wrapper.
LOOKUPS = (
    ("torch._dynamo.decorators", "disable"),
    ("torch._dynamo.eval_frame", "_callback_from_stance"),
    ("torch._dynamo.eval_frame", "_is_skip_guard_eval_unsafe_stance"),
    ("torch._ops", "__getattr__"),
    ("torch._library.simple_registry", "find_torch_dispatch_rule"),
)
# The entries of a module's __dict__ in which it finds further attributes.
MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")
# Native functions that do nothing that a later call would miss.
BOOKKEEPING_FUNCTIONS = (
    *("_log_api_usage_once", "_pop_torch_function_stack", "_push_on_torch_function_stack"),
    *("unwrap_if_dead", "unwrap_dead_wrappers"),
)
# Of the operators of torch.distributed that take and give plain tensors.
COLLECTIVE_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")
CHECKPOINT_POLICY = "_checkpoint_context_fn"  # In the meta of a checkpoint's body.


class Variable(NamedTuple):
    module: ModuleType
    name: str

    def get(self) -> Any:
        return getattr(self.module, self.name)


def _unsupported(problem: str) -> UnsupportedTorchError:
    return UnsupportedTorchError(
        f"PyTorch {torch.__version__} {problem}. Firesteel works with PyTorch {OLDEST} to {NEWEST}"
    )


def _find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError) as error:
        raise _unsupported(f"lacks {path.replace(':', '.').removesuffix('.__get__')}") from error


def _name_of(path: str) -> str:
    _find(path)
    return sys.intern(path.replace(":", ".").rpartition(".")[2])  # Lookups by it are quicker.


def _reader(path: str) -> Callable[[object], Any]:
    attribute = path.rpartition(".")[2]

    def read(instance: object) -> Any:
        try:
            return getattr(instance, attribute)
        except AttributeError as error:
            raise _unsupported(f"lacks {path}") from error

    return read


def __getattr__(name: str) -> Any:
    found: Any
    if name in _OBJECTS:
        found = _find(_OBJECTS[name])
    elif name in _OBJECTS_FOR_GPUS:
        found = _find(_OBJECTS_FOR_GPUS[name])
    elif name in _VARIABLES:
        path = _VARIABLES[name]
        found = Variable(_find(path.partition(":")[0] + ":"), _name_of(path))
    elif name in _ATTRIBUTES:
        found = _reader(_ATTRIBUTES[name])
    elif name in _NAMES:
        found = tuple(map(_name_of, _NAMES[name]))
    else:
        raise AttributeError(f"no table in {__name__} has {name!r}")
    globals()[name] = found  # From now on it is an ordinary attribute.
    return found


if tuple(map(int, OLDEST.split("."))) > RELEASE:
    raise _unsupported("is too old")

_this = sys.modules[__name__]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def hidden_from_dynamo(function: _Function) -> _Function:
    """As torch.compiler.disable, but it does not import Dynamo."""
    skip = _this.FrameAction.SKIP
    _this.set_frame_strategy(function.__code__, _this.FrameStrategy(skip, skip))
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return function


def is_in_compiled_autograd() -> bool:
    return "torch._dynamo" in sys.modules and bool(_this.compiled_autograd_is_running.get())


def stance() -> str:
    """What torch.compiler.set_stance has set."""
    is_loaded = "torch._dynamo.eval_frame" in sys.modules
    return str(_this.dynamo_stance.get().stance) if is_loaded else "default"


def axes_marked_dynamic(tensor: torch.Tensor) -> set[int]:
    marks = ("_dynamo_dynamic_indices", "_dynamo_weak_dynamic_indices")
    return {axis for mark in marks for axis in vars(tensor).get(mark, ())}


def boxed(function: _Function) -> _Function:
    """Tells AOTAutograd to pass the arguments as one list."""
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def is_checking_aliases() -> bool:
    """Whether the innermost mode is the one under which AOTAutograd makes a graph's first call."""
    modes = _this.dispatch_modes() if _this.dispatch_mode_count() else []
    return bool(modes) and type(modes[-1]).__name__ == "_AnalyzeCustomOpInputOutputMode"


def uncompiled(model: Callable[..., Any]) -> Callable[..., Any] | None:
    """For a result of torch.compile, what may be compiled again. Otherwise None."""
    if isinstance(model, _this.OptimizedModule) or hasattr(model, "_torchdynamo_orig_callable"):
        return getattr(model, "_orig_mod", model)
    return None


def source_of(node: torch.fx.Node) -> "Source | None":
    """How the program reached a placeholder or an attribute, if Dynamo has noted that."""
    if node.op == "placeholder":
        return getattr(node, "_dynamo_source", None)
    # With Inductor's `freezing` on, Dynamo makes weights attributes of the graph.
    sources: dict[object, Source] = getattr(node.graph.owning_module, "_param_name_to_source", {})
    return sources.get(node.target)


if not TYPE_CHECKING:
    __getattr__("TorchDispatchMode")


class DispatchMode(TorchDispatchMode):
    """For where Dynamo is off. PyTorch would wrap the handler to turn it off, and import it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False
