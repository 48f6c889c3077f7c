"""A launch's arguments, and how tensors reach the engine and come back."""

from __future__ import annotations

import contextlib
import signal
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from halo.errors import ArgumentError, InternalError
from halo.sim.profile.record import Shapes

# Arrays up to this size are always sent to the engine.
_SMALL_BYTES = 1 << 20
# What becomes of larger ones. A timing run asks for those withheld if the kernel turns out to read them.
# Those lent are read where they lie: see runtime/engine/contents.h.
Large = Literal["withheld", "sent", "lent"]


@dataclass(frozen=True, eq=False)
class Scratch:
    """Global memory that starts undefined and is never copied back. A timing run does not allocate it."""

    nbytes: int
    warm: bool = False


@dataclass(frozen=True, eq=False)
class Output:
    """Global memory that starts undefined, must be written in full, and ends up in `array`."""

    array: np.ndarray


@dataclass(frozen=True)
class Launch:
    entry: str
    args: Sequence[object]
    blocks: int = 1
    label: str = ""
    # Shapes and type names, for the profiler. Unless given, they are those of the arrays among `args`.
    inputs: Shapes = ()
    outputs: Shapes = ()


class Argument(NamedTuple):
    """As read_argument in runtime/engine/job.cpp takes it."""

    kind: str
    name: str
    description: str
    data: bytes


@dataclass(frozen=True)
class Tensor:
    name: str
    given: np.ndarray | Scratch | Output

    @property
    def array(self) -> np.ndarray | None:
        if isinstance(self.given, Output):
            return self.given.array
        return None if isinstance(self.given, Scratch) else self.given

    @property
    def nbytes(self) -> int:
        return self.given.array.nbytes if isinstance(self.given, Output) else int(self.given.nbytes)

    def has_data(self, large: Large) -> bool:
        return isinstance(self.given, np.ndarray) and (large != "withheld" or self.nbytes <= _SMALL_BYTES)

    def lent_at(self, large: Large) -> int:
        """The address of its array, or 0 if it is not lent."""
        array = self.array
        if large != "lent" or array is None or array.nbytes <= _SMALL_BYTES or not array.flags.c_contiguous:
            return 0
        return array.ctypes.data


class Tensors:
    """The tensors of a run. The caller's arrays change only in `receive`."""

    def __init__(self) -> None:
        self.all: list[Tensor] = []
        self._numbers: dict[object, int] = {}

    def encode(self, value: object, name: str) -> Argument:
        if isinstance(value, np.ndarray | Scratch | Output):
            return Argument("t", name, "an array", struct.pack("q", self._number(value, name)))
        if isinstance(value, list | tuple) and value and all(isinstance(each, np.ndarray) for each in value):
            members = [self._number(each, f"{name}[{index}]") for index, each in enumerate(value)]
            numbers = np.array([self._number(_list_of(value, name), name), *members], np.int64)
            return Argument("t", name, "a list of arrays", numbers.tobytes())
        if value is None:
            return Argument("n", name, "None", b"")
        if isinstance(value, bytes | bytearray | np.void):
            data = value.tobytes() if isinstance(value, np.void) else bytes(value)
            return Argument("s", name, f"a struct of {len(data)} bytes", data)
        if isinstance(value, np.generic) and value.dtype.kind in "biufV":
            kind = "i" if value.dtype.kind in "biu" else "b" if value.dtype.name == "bfloat16" else "f"
            return Argument(kind, name, f"a numpy.{value.dtype.name}", np.asarray(value).tobytes())
        if isinstance(value, int):
            if not -(2**63) <= value < 2**63:
                raise ArgumentError(
                    f"The argument for {name} does not fit in an int64_t",
                    "For a uint64_t, give numpy.uint64.",
                )
            return Argument("I", name, str(value), struct.pack("q", value))
        if isinstance(value, float):
            return Argument("F", name, str(value), struct.pack("d", value))
        raise ArgumentError(
            f"The argument for {name} is a {type(value).__name__}",
            "Give a NumPy array for a pointer, a NumPy scalar for a number, or bytes for a struct.",
        )

    def _number(self, value: np.ndarray | Scratch | Output, name: str) -> int:
        tensor = Tensor(name, value)
        array = tensor.array
        if array is not None and (array.dtype.hasobject or not array.dtype.isnative):
            raise ArgumentError(
                f"The array for {name} has the type {array.dtype}, which a kernel cannot read"
            )
        # Two views of exactly the same bytes are one tensor, as their pointers would be on the chip.
        is_plain = isinstance(value, np.ndarray) and value.flags.c_contiguous and value.size > 0
        key = (value.ctypes.data, value.nbytes) if is_plain else id(value)  # type: ignore[union-attr]
        if key not in self._numbers:
            self._numbers[key] = len(self.all)
            self.all.append(tensor)
        return self._numbers[key]

    def shapes(self, launch: Launch, written: Sequence[int]) -> tuple[Shapes, Shapes]:
        """Those of a launch's inputs, and those of its outputs."""
        if launch.inputs or launch.outputs:
            return launch.inputs, launch.outputs
        changed = {id(self.all[number].given) for number in written}
        arrays = [each for each in launch.args if isinstance(each, np.ndarray)]
        return (
            [(each.shape, each.dtype.name) for each in arrays if id(each) not in changed],
            [(each.shape, each.dtype.name) for each in arrays if id(each) in changed],
        )

    def send(self, write: Callable[[memoryview], object], large: Large) -> None:
        """Writes the contents of the arrays that the engine expects, in order."""
        for tensor in self.all:
            # The engine does not wait for an empty array, and may have ended by the time that it is written.
            if tensor.has_data(large) and tensor.nbytes and not tensor.lent_at(large):
                assert tensor.array is not None
                write(_bytes_of(np.ascontiguousarray(tensor.array)))

    def receive(self, stream: socket.socket, written: Sequence[int], large: Large) -> None:
        """Fills the arrays that the kernel wrote: all of them, or none."""
        changed = [
            (self.all[number], array) for number in written if (array := self.all[number].array) is not None
        ]
        for tensor, array in changed:
            self._require_writable(tensor, array)
        with _interrupt_deferred():
            for tensor, array in changed:
                if tensor.lent_at(large):
                    # The engine fills it, and answers. If it has died, the missing answer tells.
                    with contextlib.suppress(ConnectionError):
                        stream.sendall(b"+", socket.MSG_NOSIGNAL)
                    _fill(np.empty(1, np.uint8), stream)
                else:
                    _fill(array, stream)

    def _require_writable(self, tensor: Tensor, array: np.ndarray) -> None:
        if not array.flags.writeable:
            raise ArgumentError(
                f"The kernel writes {tensor.name}, and its array is read-only", "Give a copy."
            )
        for other in self.all:
            if other is not tensor and other.array is not None and np.shares_memory(array, other.array):
                raise ArgumentError(
                    f"The kernel writes {tensor.name}, whose array overlaps that of {other.name}",
                    "Give the very same array for both, or a copy for one.",
                )


def _list_of(arrays: Sequence[np.ndarray], name: str) -> np.ndarray:
    """What ListTensorDesc reads: see runtime/include/ascendc/software.h. The engine adds the pointers."""
    rank = max(arrays[0].ndim, 1)
    if any(max(each.ndim, 1) != rank for each in arrays):
        raise ArgumentError(
            f"The arrays for {name} differ in rank", "A list has one rank for all its tensors."
        )
    shapes = np.array([[rank | index << 32, *(each.shape or (1,))] for index, each in enumerate(arrays)])
    shapes[0, 0] |= len(arrays) << 32
    return np.array([8 + shapes.size * 8, *shapes.flat, *[0] * len(arrays)], np.uint64)


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.asarray(array).reshape(-1).view(np.uint8).data


def _fill(array: np.ndarray, stream: socket.socket) -> None:
    target = array if array.flags.c_contiguous else np.empty(array.shape, array.dtype)
    data = _bytes_of(target)
    while data:
        if not (received := stream.recv_into(data)):
            raise InternalError("The simulator's engine was killed while it handed back its results")
        data = data[received:]
    if target is not array:
        array[...] = target


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    interrupts = []
    signal.signal(signal.SIGINT, lambda *interrupt: interrupts.append(interrupt))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if interrupts:
        handler(*interrupts[0])
