"""Training."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from ._kernel import Backend, Kernel, Loader, compile_options
from ._module import Module
from ._native import Cancel, Error, Handle, api, choice, counted, encode, get, handles, pointer, sized, types, watched
from ._run import arguments, read_ports, run_for, run_options
from ._tensor import Tensor, TensorLike, TensorMap, as_tensor, map_from_c


@dataclass(frozen=True)
class WeightGroup:
    """Settings for the weights whose names fit `pattern`, with `*` and `?`. The first group that has one decides it."""

    pattern: str
    #: What multiplies each step's learning rate.
    rate_factor: float | None = None
    weight_decay: float | None = None


def _fits(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)


def _optional(value: float | None) -> Any:
    return None if value is None else ctypes.pointer(ctypes.c_double(value))


class Trainer(Handle):
    """The loss, its gradients and the optimiser's update as one compiled step, which changes `weights` in place."""

    _free = api.trainer_free

    def __init__(
        self,
        module: Module,
        weights: Mapping[str, TensorLike],
        *,
        optimizer: Literal["sgd", "adam", "adamw"] = "sgd",
        momentum: float = 0,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0,
        groups: Sequence[WeightGroup] = (),
        frozen: Sequence[str] = (),
        clip_norm: float | None = None,
        accumulate: int = 1,
        seed: int = 0,
        loss_only: bool = False,
        max_bytes: int = 0,
        bounds: Mapping[str, int] | None = None,
        state: Mapping[str, TensorLike] | None = None,
        cancel: Cancel | None = None,
        entry: str = "main",
        threads: int = 0,
        reference: bool = False,
        kernels: Mapping[str, Kernel] | None = None,
        backend: Backend | None = None,
        loaders: Mapping[str, Loader] | None = None,
    ) -> None:
        """`entry` gives a scalar loss, or a tuple that begins with one. It and what follows are as for `Executable`.

        "adam" is AdamW too: its `weight_decay` is decoupled from the gradient. `clip_norm` limits the norm of all
        gradients together. `accumulate` updates the weights in every so many steps, by the mean gradient. Weights whose
        names fit a pattern in `frozen` become constants. With `loss_only`, a step gives no other result.
        """
        frozen = [frozen] if isinstance(frozen, str) else list(frozen)
        if clip_norm == 0 or accumulate == 0:
            raise Error("`clip_norm` and `accumulate` must be above 0")
        borrowed = {name: as_tensor(weight, in_place=not _fits(name, frozen)) for name, weight in weights.items()}
        self._movable = {name: weight for name, weight in borrowed.items() if weight._lender}
        self._lock = threading.RLock()
        trained = TensorMap(borrowed)
        resumed = None if state is None else TensorMap(state)
        options = sized(types.trainer_options, optimizer=choice("OPTIMIZER", optimizer), state=pointer(resumed))
        options.momentum, options.weight_decay, options.max_bytes = momentum, weight_decay, max_bytes
        options.beta1, options.beta2, options.epsilon = map(_optional, (*betas, epsilon))
        options.clip_norm, options.accumulate, options.seed = clip_norm or 0, accumulate, seed
        options.loss_only, options.cancel = loss_only, watched(cancel)
        raw = [
            types.weight_group(encode(g.pattern), _optional(g.rate_factor), _optional(g.weight_decay)) for g in groups
        ]
        options.groups, options.group_count = counted(types.weight_group, raw)
        options.frozen, options.frozen_count = counted(ctypes.c_char_p, map(encode, frozen))
        greatest = (types.bound(encode(name), size) for name, size in (bounds or {}).items())
        options.bounds, options.bound_count = counted(types.bound, greatest)
        with compile_options(entry, threads, reference, kernels, backend, cancel, 0, loaders) as compiling:
            self._as_parameter_ = get(api.trainer_new, module, trained, options, compiling)
        if frozen:
            changing = map_from_c(TensorMap._make(api.trainer_weights, self))
            self._movable = {name: weight for name, weight in self._movable.items() if name in changing}
        #: The function's inputs that are not weights.
        self.inputs = read_ports(api.trainer_input, self)
        #: Its results after the loss.
        self.outputs = read_ports(api.trainer_output, self)

    def step(
        self,
        /,
        *batch: TensorLike,
        learning_rate: float,
        into: Sequence[TensorLike] = (),
        memory_limit: int = 0,
        cancel: Cancel | None = None,
        **named: TensorLike,
    ) -> float:
        """Gives the loss from before the update. The function's other results go `into` the caller's tensors."""
        loss, results = ctypes.c_double(), handles(as_tensor(tensor, in_place=True) for tensor in into)
        options = run_options(memory_limit, cancel)
        with self._lock:
            inputs = arguments(self.inputs, batch, named)
            self._follow_weights()
            api.trainer_step(self, *inputs, learning_rate, *results, loss, options)
        return loss.value

    def evaluate(
        self, /, *batch: TensorLike, memory_limit: int = 0, cancel: Cancel | None = None, **named: TensorLike
    ) -> list[Tensor]:
        """The loss and the other results on the weights as they are now, with running statistics and no dropout."""
        options = run_options(memory_limit, cancel)
        with self._lock:
            inputs = arguments(self.inputs, batch, named)
            self._follow_weights()
            return run_for(api.trainer_result_count(self), api.trainer_evaluate, self, inputs, options)

    def module(self) -> Module:
        """The module that was trained, with copies of `weights` as its constants."""
        with self._lock:
            self._follow_weights()
            return Module._make(api.trainer_module, self)

    @property
    def weights(self) -> dict[str, Tensor]:
        """The trained weights and the running statistics, under the model's names. Later steps change them."""
        with self._lock:
            self._follow_weights()
            return map_from_c(TensorMap._make(api.trainer_weights, self))

    def _follow_weights(self) -> None:
        for name, weight in self._movable.items():
            try:
                current = as_tensor(weight, in_place=True)
            except Error as error:
                raise Error(f"the weight `{name}` has changed: {error}") from None
            if current is not weight:
                api.trainer_set_weight(self, encode(name), current)
                self._movable[name] = current

    @property
    def state(self) -> dict[str, Tensor]:
        """All else that a run needs to resume, to save beside the weights. Later steps change its tensors."""
        return map_from_c(api.trainer_state(self))
