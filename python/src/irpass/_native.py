"""The library's functions, and how handles, callbacks and exceptions cross into it."""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

from ._header import Header

_HERE = Path(__file__).parent
_header = Header((_HERE / "irpass.h").read_text(encoding="utf-8"))
constants = _header.constants
types = SimpleNamespace(**_header.types)
# The functions without `irpass_`. Those that return an error raise it.
api = SimpleNamespace()


def enum(prefix: str) -> dict[str, int]:
    """The constants `IRPASS_PREFIX_*`, by the rest of their names in lower case."""
    start = f"{prefix}_"
    return {name.removeprefix(start).lower(): value for name, value in constants.items() if name.startswith(start)}


def choice(prefix: str, name: str) -> int:
    """One of `enum(prefix)`, by a name that the caller gave."""
    choices = enum(prefix)
    if name not in choices:
        raise Error(f"{name!r} is not one of {', '.join(choices)}")
    return choices[name]


def enum_names(prefix: str) -> dict[int, str]:
    return {value: name for name, value in enum(prefix).items()}


_CODES = enum("ERROR")


class Error(Exception):
    """A failure of irpass. `code` is a name such as "syntax" or "type", and `line` is 0 where there is no place."""

    def __init__(self, text: str, code: str = "argument", file: str = "", line: int = 0, column: int = 0) -> None:
        super().__init__(text)
        self.code, self.file, self.line, self.column = code, file, line, column
        #: Without the place and the source line.
        self.message = text
        #: The errors that were found in the same go.
        self.others: list[Error] = []


def encode(string: str | None) -> bytes | None:
    if string is not None and "\0" in string:
        raise Error(f"{string!r} holds a NUL")
    return None if string is None else string.encode(errors="surrogateescape")


def decode(string: bytes | None) -> str:
    return (string or b"").decode()


def array(element: Any, items: Iterable[Any]) -> Any:
    listed = list(items)
    return (element * len(listed))(*listed)


def counted(element: Any, items: Iterable[Any]) -> tuple[Any, int]:
    """An array and its count, as two arguments."""
    made = array(element, items)
    return made, len(made)


def strings(items: Iterable[str]) -> tuple[Any, int]:
    if isinstance(items, str):
        raise TypeError(f"a list of strings is wanted, not {items!r}")
    return counted(ctypes.c_char_p, map(encode, items))


def handles(items: Iterable[Handle]) -> tuple[Any, int]:
    """As `counted`. The array keeps the handles alive."""
    listed = list(items)
    made, count = counted(ctypes.c_void_p, (item._as_parameter_ for item in listed))
    made.owners = listed
    return made, count


def sized(struct: Any, **fields: Any) -> Any:
    return struct(size=ctypes.sizeof(struct), **fields)


def get(function: Any, *args: Any) -> Any:
    """Calls a function whose last parameter is `out`."""
    out = function.argtypes[-1]._type_()
    function(*args, ctypes.byref(out))
    return out.value if isinstance(out, ctypes.c_void_p | ctypes.c_size_t) else out


def take_text(owned: ctypes.c_char_p) -> str:
    text = decode(owned.value)
    api.string_free(owned)
    return text


def until_null(function: Any, owner: Any) -> Iterator[Any]:
    """What a function gives for the indices 0, 1, ..., until that is NULL."""
    return itertools.takewhile(bool, (function(owner, index) for index in itertools.count()))


H = TypeVar("H", bound="Handle")


class Handle:
    """Owns a handle of the C API."""

    _as_parameter_: int | None = None
    _free: Any

    @classmethod
    def _own(cls: type[H], pointer: int | None) -> H:
        handle = cls.__new__(cls)
        handle._as_parameter_ = pointer
        return handle

    @classmethod
    def _make(cls: type[H], function: Any, *args: Any) -> H:
        return cls._own(get(function, *args))

    def __del__(self) -> None:
        self._free(self._as_parameter_)

    def __reduce__(self) -> NoReturn:
        # A copy would free the handle a second time.
        raise TypeError(f"an irpass {type(self).__name__} cannot be copied or pickled")


# The last exception of a callback on this thread, with the code and the message that irpass got in its place. irpass
# may recover from that error, so the exception is raised again only for a failure that holds it.
_raised = threading.local()


def _error_from_c(error: int) -> Error:
    code, place = api.error_code(error), (decode(api.error_file(error)), api.error_line(error), api.error_column(error))
    made = Error(decode(api.error_text(error)), enum_names("ERROR").get(code, str(code)), *place)
    made.message = decode(api.error_message(error))
    made.others = list(map(_error_from_c, until_null(api.error_other, error)))
    return made


def _take_exception(error: int) -> BaseException:
    code, made = api.error_code(error), _error_from_c(error)
    api.error_free(error)
    exception, given_code, message = _raised.__dict__.pop("last", (None, 0, ""))
    return exception if exception is not None and code == given_code and message in str(made) else made


def _check(error: int | None, *_: Any) -> None:
    if error:
        raise _take_exception(error)


def _as_error(exception: BaseException) -> int:
    code = _CODES.get(exception.code if isinstance(exception, Error) else "", _CODES["callback"])
    try:
        message = str(exception) if isinstance(exception, Error) else repr(exception)
    except Exception:
        message = type(exception).__name__
    error: int = api.error_new(code, message.encode(errors="replace"))
    _raised.last = exception, code, decode(api.error_message(error))
    return error


_kept: dict[int, Any] = {}
_tickets = itertools.count(1)


def keep(value: Any) -> int:
    """User data for a callback: `value` lives until `release` gets it."""
    ticket = next(_tickets)
    _kept[ticket] = value
    return ticket


release = types.destructor(_kept.pop)


@contextmanager
def kept(value: Any) -> Iterator[int]:
    """User data for a callback that ends with the call that takes it."""
    ticket = keep(value)
    try:
        yield ticket
    finally:
        del _kept[ticket]


def callback(prototype: Any) -> Callable[[Callable[..., None]], Any]:
    """Makes a C callback of a function whose first parameter is what `keep` was given."""

    def decorate(body: Callable[..., None]) -> Any:
        def call(user: int, *args: Any) -> int | None:
            try:
                body(_kept[user], *args)
            except BaseException as exception:
                return _as_error(exception)
            return None

        return prototype(call)

    return decorate


def _load() -> None:
    library = ctypes.CDLL(str(_HERE / "libirpass.so"))
    library.irpass_get_api.restype = ctypes.c_void_p
    table = library.irpass_get_api(constants["API_VERSION"])
    if not table:
        raise ImportError("libirpass.so is older than irpass.h")
    slots = ctypes.cast(table + ctypes.sizeof(ctypes.c_uint64), ctypes.POINTER(ctypes.c_void_p))
    for slot, (name, prototype) in enumerate(_header.functions.items()):
        function = prototype(slots[slot])
        # These three give an error as their value.
        if name in _header.fallible - {"error_new", "error_other", "builder_error"}:
            function.errcheck = _check
        setattr(api, name, function)


_load()


class Cancel(Handle):
    """A flag by which another thread can stop the passes and runs that were given it."""

    _free = api.cancel_free

    def __init__(self) -> None:
        self._as_parameter_ = get(api.cancel_new)

    def set(self, cancelled: bool = True) -> None:
        api.cancel_set(self, cancelled)

    def is_set(self) -> bool:
        return bool(api.cancel_is_set(self))


def pointer(handle: Handle | None) -> int | None:
    """For a field of a struct. The caller keeps `handle` alive."""
    return None if handle is None else handle._as_parameter_
