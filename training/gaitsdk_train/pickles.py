"""Reading arrays from other projects' pickles without executing the code that they reference.

Every class or function that a pickle references is replaced by `_RecordedCall`, which only records its
arguments. Arrays are rebuilt from those arguments.
"""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gaitsdk.errors import DataSetError, ModelError
from gaitsdk.io.archives import ArchiveTooLarge, BoundedArchive

_STORAGE_DTYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}


class _RecordedCall(dict[Any, Any]):
    name = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> Self:
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __init__(self, *arguments: Any, **_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type("_RecordedCall", (_RecordedCall,), {"name": name})

    def persistent_load(self, reference: Any) -> Any:
        return reference


def read_pickled_array(path: Path) -> NDArray[Any]:
    """Return the numeric NumPy array that the pickle at `path` contains.

    Raises:
        DataSetError: The file is corrupt or contains another object.
    """
    with path.open("rb") as file:
        try:
            return _rebuild_array(_InertUnpickler(file).load())
        except Exception as error:  # A corrupt pickle can raise any exception type.
            raise DataSetError(
                f"{str(path)!r} is corrupt or is not a pickled NumPy array of numbers ({error}). "
                "Nothing else is unpickled."
            ) from None


def read_pickled_weights(path: Path, key: str) -> dict[str, NDArray[Any]]:
    """Return the state dict that `torch.save` wrote to `path`, under `key` or at the top level.

    Raises:
        ModelError: The file is missing, corrupt, too large or not a checkpoint.
    """
    try:
        with path.open("rb") as archive_file, BoundedArchive(archive_file) as archive:
            archive.check_total_size()
            directory = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{directory}/data.pkl") as file:
                content = _InertUnpickler(file).load()
            return {
                name: _rebuild_tensor(call, archive, directory)
                for name, call in content.get(key, content).items()
            }
    except OSError as error:
        raise ModelError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    except ArchiveTooLarge as error:
        raise ModelError(f"{str(path)!r} {error}") from None
    except MemoryError:
        raise
    except Exception as error:
        raise ModelError(
            f"{str(path)!r} is corrupt or is not a checkpoint from PyTorch 1.6 or later ({error}). "
            "Download it again."
        ) from None


def _rebuild_array(call: Any) -> NDArray[Any]:
    name = call.name if isinstance(call, _RecordedCall) else type(call).__name__
    if name == "_reconstruct":
        _, shape, dtype_call, is_fortran, content = call.state
        order = "F" if is_fortran else "C"
    elif name == "_frombuffer":
        content, dtype_call, shape, order = call.arguments[:4]
    else:
        raise ValueError(f"it holds a {name}")
    if isinstance(content, _RecordedCall):  # Protocol 2 stores bytes as text to be encoded.
        content = content.arguments[0].encode("latin-1")
    dtype = np.dtype(str(dtype_call.arguments[0])).newbyteorder(dtype_call.state[1])
    if dtype.kind not in "fiu":
        raise ValueError(f"its values are of type {dtype}")
    array: NDArray[Any] = np.frombuffer(content, dtype).reshape(shape, order=order)  # type: ignore[call-overload]
    return array


def _rebuild_tensor(call: Any, archive: zipfile.ZipFile, directory: str) -> NDArray[Any]:
    if not isinstance(call, _RecordedCall) or call.name != "_rebuild_tensor_v2":
        raise ValueError("it has no state dict of tensors")
    (_, storage, key, *_), offset, shape, strides = call.arguments[:4]
    content, dtype = archive.read(f"{directory}/data/{key}"), np.dtype(_STORAGE_DTYPES[storage.name])
    # This constructor checks that the shape and strides stay within the buffer.
    return np.ndarray(shape, dtype, content, offset * dtype.itemsize, [s * dtype.itemsize for s in strides])
