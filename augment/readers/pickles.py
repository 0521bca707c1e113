"""Pickles, `.npy`, `.npz` and `.pth` files, read without running code from them.

A pickle may name only plain data types. Even numpy's and torch's own constructors are not called with what a file
gives them: stand-ins take the description of an array, and build it from bytes.
"""

import io
import pickle
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from unprior.store import limits
from unprior.store.archives import Member
from unprior.store.errors import UserError

_STORAGES = {"Float": "<f4", "Half": "<f2", "Double": "<f8", "Long": "<i8", "Int": "<i4", "Short": "<i2"}
_STORAGES |= {"Char": "i1", "Byte": "u1", "Bool": "?", "BFloat16": "<u2"}
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSUO":
            raise ValueError(f"an array of {code} is not plain data")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1]) if state[1] in "<>" else self.dtype


def _bytes(content: Any) -> bytes:
    """Python 2 pickled bytes as text."""
    return content.encode("latin-1") if isinstance(content, str) else bytes(memoryview(content))


def _from_buffer(content: Any, kind: _Dtype, shape: tuple[int, ...], order: Any = "C") -> np.ndarray:
    return np.frombuffer(_bytes(content), kind.dtype).reshape(shape, order=order)


class _Array:
    """An array whose content comes later in the file."""

    build: Callable[[], np.ndarray]

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, is_fortran, content = state[-4:]
        if kind.dtype.kind == "O":
            self.build = lambda: np.fromiter(map(_plain, content), object, len(content)).reshape(shape)
        else:
            self.build = lambda: _from_buffer(content, kind, shape, "F" if is_fortran else "C")


def _tensor(storage: Callable[[], np.ndarray], offset: int, shape: Any, strides: Any, *_: object) -> _Array:
    def build() -> np.ndarray:
        values = storage()
        steps = [step * values.itemsize for step in strides]
        if np.prod(shape, dtype=object) > len(values):
            raise ValueError("a tensor is larger than its data")
        return np.ndarray(tuple(shape), values.dtype, values, offset * values.itemsize, steps)  # numpy checks bounds

    array = _Array()
    array.build = build
    return array


_ALLOWED: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, content: _from_buffer(content, kind, ()).item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: _bytes(text),
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "builtins.bytes": lambda: b"",
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    **{f"torch{where}.{name}Storage": code for name, code in _STORAGES.items() for where in ("", ".cuda")},
}


def _plain(value: Any) -> Any:
    if isinstance(value, _Array):
        return value.build()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], read_storage: Callable[[str], bytes] | None = None) -> None:
        super().__init__(stream, encoding="latin-1")
        self._read_storage = read_storage
        self.storage_types: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        usual = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if f"{usual}.{name}" not in _ALLOWED:
            raise ValueError(f"it holds a {module}.{name}, which is not plain data, and loading it could run code")
        return _ALLOWED[f"{usual}.{name}"]

    def persistent_load(self, identifier: Any) -> Callable[[], np.ndarray]:
        _, code, key, *_ = identifier
        if code not in _STORAGES.values() or (read := self._read_storage) is None:
            raise ValueError("it refers to data outside the pickle")
        self.storage_types[key] = code

        def values() -> np.ndarray:
            found = np.frombuffer(read(key), code)
            return (found.astype("<u4") << 16).view("<f4") if code == _STORAGES["BFloat16"] else found

        return values


@contextmanager
def _reading(member: object) -> Iterator[None]:
    try:
        yield
    except (pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError) as error:
        raise UserError(f"{member} cannot be read: {error}.") from None
    except (TypeError, AttributeError, OverflowError, RecursionError, MemoryError, StopIteration) as error:
        raise UserError(f"{member} cannot be read: it is damaged ({error!r}).") from None


def load_pickle(member: Member) -> Any:
    with member.open() as stream, _reading(member):
        return _plain(_Unpickler(stream).load())


def _read_npy(stream: IO[bytes]) -> np.ndarray:
    version = npy.read_magic(stream)
    shape, is_fortran, dtype = (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        return np.asarray(_plain(_Unpickler(stream).load()))
    # The file's length, and not its header, decides how much memory this takes.
    return np.frombuffer(stream.read(), dtype).reshape(shape, order="F" if is_fortran else "C")


def load_npy(member: Member) -> np.ndarray:
    with member.open() as stream, _reading(member):
        return _read_npy(stream)


def _unzipped(member: Member, stream: IO[bytes], limit: int) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(stream)
    if sum(entry.file_size for entry in archive.infolist()) > limit:
        raise limits.too_large(member, "the unpacked size", limit)
    return archive


def load_npz(member: Member, names: Collection[str], limit: int = limits.WHOLE_FILE_BYTES) -> dict[str, np.ndarray]:
    """Those of the named arrays that the file has. The others are not read."""
    with _reading(member), _unzipped(member, io.BytesIO(member.read(limit)), limit) as archive:
        present = [name for name in names if f"{name}.npy" in archive.namelist()]
        return {name: _read_npy(archive.open(f"{name}.npy")) for name in present}


def load_pth(member: Member, limit: int = limits.WHOLE_FILE_BYTES) -> Any:
    """What `torch.save` wrote, in its zip format or in that from before torch 1.6, with tensors as numpy arrays."""
    stream = io.BytesIO(member.read(limit))
    with _reading(member):
        if stream.getbuffer()[:2] == b"PK":
            with _unzipped(member, stream, limit) as archive:
                folder = next(name for name in archive.namelist() if name.endswith("/data.pkl")).rpartition("/")[0]
                unpickler = _Unpickler(
                    archive.open(f"{folder}/data.pkl"), lambda key: archive.read(f"{folder}/data/{key}")
                )
                return _plain(unpickler.load())
        if (first := _Unpickler(stream).load()) != _TORCH_MAGIC:
            return _plain(first)
        for _ in ("protocol", "system"):
            _Unpickler(stream).load()
        storages: dict[str, bytes] = {}
        unpickler = _Unpickler(stream, storages.__getitem__)
        content = unpickler.load()
        for key in _Unpickler(stream).load():
            count = int.from_bytes(stream.read(8), "little")
            storages[key] = stream.read(count * np.dtype(unpickler.storage_types[key]).itemsize)
        return _plain(content)
