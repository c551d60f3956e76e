"""What the hook needs to know about an operator, worked out once from its schema."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch

from optape._hook import regions

_ALLOCATIONS = frozenset(
    [
        "empty",
        "empty_like",
        "empty_strided",
        "empty_permuted",
        "new_empty",
        "new_empty_strided",
        "empty_quantized",
        "_empty_affine_quantized",
        "_efficientzerotensor",
        "resize_",
        "resize_as_",
        "_resize_output_",
    ]
)
# Their schemas do not say that they alias.
_UNDECLARED_VIEWS = frozenset(
    [
        "_unsafe_view",
        "unsafe_split",
        "unsafe_split_with_sizes",
        "unsafe_chunk",
        "set_",
        "record_stream",
    ]
)
# They compute although they return no tensor.
_NUMBER_RESULTS = frozenset(["_local_scalar_dense", "equal", "allclose", "is_nonzero"])
_RANDOM_FILL = re.compile(
    r"(rand|randn|randint|randperm)(_like)?|"
    r"(uniform|normal|bernoulli|random|exponential|geometric|cauchy|log_normal)_"
)
_COLLECTIVE_NAMESPACES = frozenset(
    [
        "c10d",
        "_c10d_functional",
        "_c10d_functional_autograd",
        "c10d_functional",
        "_dtensor",
        "symm_mem",
    ]
)
_PYTORCH_NAMESPACES = frozenset(
    ["aten", "prims", "quantized", "_quantized", "mkl", "mkldnn", "onednn", "sparse", "inductor"]
)
BACKENDS = ("CPU", "CUDA", "XPU", "MPS", "PrivateUse1")
_SHAPE_ONLY_SELF = re.compile(r"(copy|fill|zero)_|(zeros|ones|full)_like|new_(zeros|ones|full)")
# They update running statistics without saying so.
_HIDDEN_WRITERS = re.compile(
    r"(native_|cudnn_|miopen_)?(batch|instance)_norm|_batch_norm_impl_index|"
    r"batch_norm_(update_stats|gather_stats|gather_stats_with_counts)"
)
_PER_TENSOR = re.compile(r"_foreach_.*|_fused_(adam|adamw|sgd|adagrad)_")
_FAMILIES = (
    ("attention", re.compile(r".*attention.*")),
    ("conv", re.compile(r".*conv(olution|_|\d).*")),
    ("rnn", re.compile(r".*(rnn|lstm|gru).*")),
    ("matmul", re.compile(r".*(mm|matmul|linear|mv|dot|_activation|_layer_fwd)(_|_backward|_v2)?")),
)


class Operator:
    """`role` is as on the tape. `family` names the numerics switches that apply, if any."""

    def __init__(self, name: str, role: str = "compute", remark: str = "") -> None:
        self.name = name
        self.base_name = ""
        self.role = role
        self.remark = remark
        self.family = ""
        self.inner_families: list[str] = []  # Those of the operators in a compiled graph.
        self.is_listed = True
        self.is_built_in = False
        self.is_foreign = False  # Its kernel is not PyTorch's own.
        self.names: list[str] = []
        self.defaults: dict[str, Any] = {}
        self.written: list[str] = []
        self.unneeded: frozenset[str] = frozenset()
        self.returns_tuple = False
        self.has_dropout = False
        self.is_view = False
        self.has_data = False  # Whatever its role, its tensors are stored.
        self.may_autocast_within = False
        self.is_indexing = False
        self.is_distributed = False
        self.is_per_tensor = False  # It treats the tensors of its lists one by one.
        self.has_plain_results = False  # As far as its calls have shown.
        # The bias of addmm comes first, and may have another dtype than the product.
        self.first_operand = 0
        # What its kernel depends on beside its arguments. The names have a dot.
        self.context: dict[str, Any] = {}
        self.numerics: tuple[str, ...] = ()  # Those that its author declares.
        # Gives more to store with its outputs, once it has run.
        self.findings: Callable[[], dict[str, Any]] | None = None

    @property
    def has_buffer(self) -> bool:
        """Whether it writes to an argument that it does not read, as with `out=`."""
        return bool(self.unneeded and self.written)

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Every argument by its name, in the schema's order."""
        if not self.names:
            return {**{str(i): value for i, value in enumerate(args)}, **kwargs}
        return {**self.defaults, **dict(zip(self.names, args)), **kwargs}

    def writes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = self.named(args, kwargs)
        return {name: arguments[name] for name in self.written if arguments[name] is not None}

    def role_for(self, arguments: dict[str, Any]) -> str:
        if self.has_dropout:
            rate = arguments.get("dropout_p", arguments.get("dropout", 0))
            if isinstance(rate, float) and rate > 0 and arguments.get("train", True):
                return "random"
        return self.role


def family_of(name: str) -> str:
    return next((family for family, names in _FAMILIES if names.fullmatch(name)), "")


def has_foreign_kernel(function: Any) -> bool:
    namespace, name = function.name().split("::")
    # These are the kernels that were registered from Python.
    return namespace not in _PYTORCH_NAMESPACES or any(
        f"{namespace}/{name}/{backend}" in torch.library._impls for backend in BACKENDS
    )


def _context_of(name: str) -> dict[str, Any]:
    """The layout of packed weights and of block scales depends on the hardware."""
    if name.endswith("_cpu") and "int4" in name:
        return {"cpu.capability": torch.backends.cpu.get_cpu_capability()}
    if torch.version.hip and re.search("int4pack|_scaled_(grouped_)?mm", name):
        return {"cuda.hip": torch.version.hip}
    return {}


def from_schema(function: Any) -> Operator:
    schema = function._schema
    namespace, base_name = schema.name.split("::")
    operator = Operator(str(function))
    operator.is_built_in = namespace == "aten"
    operator.is_distributed = namespace in _COLLECTIVE_NAMESPACES
    operator.is_foreign = has_foreign_kernel(function)
    operator.base_name = base_name if operator.is_built_in else ""
    operator.context = _context_of(base_name) if namespace in _PYTORCH_NAMESPACES else {}
    operator.is_listed = namespace not in ("profiler", "prim")
    operator.names = [argument.name for argument in schema.arguments]
    operator.defaults = {argument.name: argument.default_value for argument in schema.arguments}
    operator.returns_tuple = len(schema.returns) != 1
    operator.has_dropout = operator.is_built_in and bool(
        {"dropout_p", "dropout"} & set(operator.names)
    )
    operator.written = [
        argument.name
        for argument in schema.arguments
        if argument.alias_info is not None and argument.alias_info.is_write
    ]
    # Dropout returns its mask, and can be judged given that.
    operator.has_data = operator.base_name == "native_dropout"
    operator.role = _role_of(function, namespace, operator)
    if not operator.is_built_in:
        operator.family = "custom"
        return operator
    operator.family = family_of(base_name)
    operator.is_view = operator.role == "view" and all(
        "Tensor" in str(result.type) for result in schema.returns
    )
    operator.first_operand = int(base_name.startswith("add"))
    operator.is_per_tensor = bool(_PER_TENSOR.fullmatch(base_name))
    operator.is_indexing = base_name in regions.INDEXING_OPERATORS
    if _HIDDEN_WRITERS.fullmatch(base_name):
        operator.written = ["running_mean", "running_var", *operator.written]
    unneeded = {argument.name for argument in schema.arguments if argument.is_out}
    if _SHAPE_ONLY_SELF.fullmatch(base_name):
        unneeded.add("self")
    operator.unneeded = frozenset(unneeded)
    return operator


def _role_of(function: Any, namespace: str, operator: Operator) -> str:
    name, returns = operator.base_name, function._schema.returns
    if namespace in _COLLECTIVE_NAMESPACES:
        is_wait = function.__name__.startswith(("wait_tensor.", "_wrap_tensor_autograd."))
        return "view" if is_wait else "collective"
    if name in _ALLOCATIONS:
        return "allocation"
    if torch.Tag.nondeterministic_seeded in function.tags and not operator.has_dropout:
        has_tensor = any("Tensor" in str(a.type) for a in function._schema.arguments)
        return "random_fill" if _RANDOM_FILL.fullmatch(name) or not has_tensor else "random"
    if not operator.is_built_in:
        return "compute"
    if name in _UNDECLARED_VIEWS or torch.Tag.inplace_view in function.tags:
        return "view"
    if operator.written or name in _NUMBER_RESULTS:
        return "compute"
    # Views, and questions about a tensor's metadata.
    is_new = [result.alias_info is None and "Tensor" in str(result.type) for result in returns]
    return "compute" if any(is_new) else "view"
