"""A typed tensor IR with autodiff, pattern rewriting and a fast CPU executor: a thin layer over the C API."""

from . import _native, pattern
from ._builder import Builder
from ._cache import Cache
from ._case import Case
from ._catalog import AttrInfo, OpInfo, PassInfo, ops, passes
from ._compare import Comparison, Difference
from ._expr import Expr, Function, Region, op
from ._extend import Backward, load_plugin, register_gradient, register_op, register_pass, unregister_gradient
from ._kernel import Backend, Kernel, Loader, register_loader
from ._module import Module, PassEvent, Visit, save_files
from ._native import Cancel, Error, IrpassWarning
from ._offloading import OffloadPolicy, OffloadRegion
from ._onnx_split import OnnxLeftNode, OnnxPart, OnnxSplit
from ._origins import Metadata, Origin
from ._plan import Plan, PlanBuffer, PlanStep
from ._provider import onnxruntime_provider_path
from ._rule_check import Verdict, check_rules
from ._rules import Rules
from ._run import Executable, ProfileRow, Stats
from ._tensor import Tensor, TensorLike, load_tensors, read_tensors, save_tensors
from ._trainer import Trainer, WeightGroup
from ._type import DataType, Type
from .pattern import Match, Pattern

__version__ = _native.decode(_native.api.version())

__all__ = [
    "AttrInfo", "Backend", "Backward", "Builder", "Cache", "Cancel", "Case", "Comparison", "DataType", "Difference",
    "Error", "Executable", "Expr", "Function", "IrpassWarning", "Kernel", "Loader", "Match", "Metadata", "Module",
    "OffloadPolicy", "OffloadRegion", "OnnxLeftNode", "OnnxPart", "OnnxSplit", "OpInfo", "Origin", "PassEvent",
    "PassInfo", "Pattern", "Plan", "PlanBuffer", "PlanStep", "ProfileRow", "Region", "Rules", "Stats", "Tensor",
    "TensorLike", "Trainer", "Type", "Verdict", "Visit", "WeightGroup", "check_rules", "load_plugin", "load_tensors",
    "onnxruntime_provider_path", "op", "ops", "passes", "pattern", "read_tensors", "register_gradient",
    "register_loader", "register_op", "register_pass", "save_files", "save_tensors", "unregister_gradient",
]  # fmt: skip
