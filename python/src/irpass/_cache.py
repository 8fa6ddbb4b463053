"""Generating with a cache of keys and values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ._native import Cancel, Handle, api, encode, get
from ._run import Executable, arguments, read_ports, run_for, run_options
from ._tensor import Tensor, TensorLike


class Cache(Handle):
    """Holds the inputs that a decoder gives back longer, and grows them in place. For one thread at a time."""

    _free = api.cache_free

    def __init__(self, executable: Executable) -> None:
        self._as_parameter_ = get(api.cache_new, executable)
        #: Those that it does not hold, by name and in order.
        self.inputs = read_ports(api.cache_input, self)
        self.outputs = read_ports(api.cache_output, self)

    def __call__(self, /, *args: TensorLike, **named: TensorLike) -> list[Tensor]:
        return self.run(args, named)

    def run(
        self,
        args: Sequence[TensorLike] = (),
        named: Mapping[str, TensorLike] | None = None,
        *,
        memory_limit: int = 0,
        cancel: Cancel | None = None,
    ) -> list[Tensor]:
        """Takes `inputs` and gives `outputs`. A failure leaves the cache as it was."""
        options = run_options(memory_limit, cancel)
        return run_for(len(self.outputs), api.cache_run, self, arguments(self.inputs, args, named or {}), options)

    @property
    def length(self) -> int:
        """How long it has grown, as a rule in tokens."""
        return int(get(api.cache_length, self))

    def truncate(self, length: int = 0) -> None:
        """Forgets all past `length`."""
        api.cache_truncate(self, length)

    def __getitem__(self, name: str) -> Tensor:
        """A copy of what it holds for that input."""
        return Tensor._make(api.cache_tensor, self, encode(name))
