"""The one module that imports ONNX Runtime."""

import json
import os
import re
import reprlib
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gaitsdk.errors import InvalidArgument, ModelError

# Official builds send telemetry unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

# The Windows TraceLogging backend ignores the variable, which also comes too late if the application
# imported ONNX Runtime first.
onnxruntime.disable_telemetry_events()

# An execution provider's name, alone or with its options.
Provider = str | tuple[str, Mapping[str, Any]]

METADATA_KEY = "gaitsdk"
METADATA_FORMAT = 1


class OnnxSession:
    """Any ONNX file. With a `thread_count` of 1, it runs on the calling thread and starts no other."""

    def __init__(
        self, path: str | os.PathLike[str], providers: Sequence[Provider], thread_count: int = 1
    ) -> None:
        self._thread_count = thread_count
        self.path = Path(path)
        self._providers = _validate_providers(providers)
        try:
            self.content = self.path.read_bytes()
        except OSError as error:
            raise ModelError(
                f"Cannot read the model {str(path)!r}: {error.strerror}. Check the path."
            ) from None
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}

    @property
    def session(self) -> onnxruntime.InferenceSession:
        """The inference session of this process."""
        # A session inherited through fork is unsafe to use or even to destroy, so it stays in the table.
        process_id = os.getpid()
        if process_id not in self._sessions:
            self._sessions[process_id] = self._create_session()
        return self._sessions[process_id]

    def check_providers(self) -> None:
        """Raise `ModelError` if the session uses none of the requested providers."""
        names = [name for name, _ in self._providers]
        if not set(names) & set(self.session.get_providers()):
            raise ModelError(
                f"ONNX Runtime cannot use any of the providers {names}. "
                "Install a build that has one, or end the list with 'CPUExecutionProvider'."
            )

    def run(
        self, inputs: Mapping[str, NDArray[Any]], output_names: Sequence[str] | None = None
    ) -> list[NDArray[Any]]:
        """Return the outputs for inputs by name; raises `ModelError` if inference fails."""
        try:
            outputs: list[NDArray[Any]] = self.session.run(output_names, inputs)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise_if_out_of_memory(error)
            raise ModelError(
                f"The model {str(self.path)!r} failed to run ({error}). Export it again."
            ) from None
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sessions": {}}

    def _create_session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = self._thread_count, 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        try:
            return onnxruntime.InferenceSession(self.content, options, self._providers)
        except Exception as error:
            raise_if_out_of_memory(error)
            raise ModelError(
                f"{str(self.path)!r} is corrupt or is not an ONNX model ({error}). Copy or export it again."
            ) from None


class OnnxModel(OnnxSession):
    """A model exported by `gaitsdk-train`, which runs on the calling thread.

    Args:
        path: The ONNX file.
        kind: The kind that its metadata must declare.
        providers: Execution providers, each a name or a `(name, options)` pair.

    Raises:
        ModelError: The file is missing, corrupt or of another kind.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        kind: str,
        providers: Sequence[Provider] = ("CPUExecutionProvider",),
    ) -> None:
        super().__init__(path, providers)
        self.metadata = self._read_metadata(kind)

    def bind(
        self, input_name: str, input_shape: Sequence[int], output_name: str, output_shape: Sequence[int]
    ) -> "BoundCall":
        """Return a callable model with preallocated input and output arrays of these shapes."""
        return BoundCall(self, {input_name: input_shape, output_name: output_shape})

    def _read_metadata(self, kind: str) -> dict[str, Any]:
        try:
            metadata: dict[str, Any] = json.loads(
                self.session.get_modelmeta().custom_metadata_map[METADATA_KEY]
            )
            model_format, model_kind = metadata["format"], metadata["kind"]
        except (KeyError, TypeError, ValueError):
            raise ModelError(
                f"{str(self.path)!r} has no gaitsdk metadata. Export the {kind} with gaitsdk-train."
            ) from None
        if model_format != METADATA_FORMAT:
            raise ModelError(
                f"{str(self.path)!r} has model format {model_format!r}, and this version reads "
                f"{METADATA_FORMAT}. Upgrade gaitsdk."
            )
        if model_kind != kind:
            raise ModelError(f"{str(self.path)!r} is of kind {model_kind!r}. Give a model of kind {kind!r}.")
        return metadata


def _validate_providers(providers: object) -> list[tuple[str, dict[str, Any]]]:
    """Return each provider as the pair of `str` and `dict` that ONNX Runtime requires."""
    is_list = isinstance(providers, Iterable) and not isinstance(providers, str | Mapping)
    pairs: list[tuple[str, dict[str, Any]]] = []
    for provider in cast(Iterable[object], providers) if is_list else [providers]:
        match provider:
            case str(name):
                pairs.append((name, {}))
            case (str(name), Mapping() as options):
                pairs.append((name, dict(options)))
            case _:
                raise InvalidArgument(
                    f"providers holds {reprlib.repr(provider)}. Pass names or (name, options) pairs."
                )
    return pairs


def raise_if_out_of_memory(error: Exception) -> None:
    """Raise `MemoryError` if `error` is ONNX Runtime's or PyTorch's report of a failed allocation."""
    if isinstance(error, MemoryError) or re.search(
        "bad.alloc|(Failed to|can't) allocate memory|CUDA out of memory", str(error)
    ):
        raise MemoryError(str(error)) from None


class BoundCall(threading.local):
    """A model bound to one input and one output array, which avoids most of the per-call overhead.

    `call` holds the input, the output, and a function that runs the model. It is thread-local.
    """

    call: tuple[NDArray[np.float32], NDArray[np.float32], Callable[[], None]]

    def __init__(self, model: OnnxModel, shapes: Mapping[str, Sequence[int]]) -> None:
        self._model, self._shapes = model, shapes
        _bound_calls.add(self)

    def __getattr__(self, name: str) -> Any:
        if name != "call":
            raise AttributeError(name)
        session = self._model.session
        binding = session.io_binding()
        arrays = [np.zeros(shape, np.float32) for shape in self._shapes.values()]
        for bind, key, array in zip(
            (binding.bind_input, binding.bind_output), self._shapes, arrays, strict=True
        ):
            bind(key, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        # The public method, and the default options that it constructs, add a fifth to this model's time.
        run = partial(session._sess.run_with_iobinding, binding._iobinding, onnxruntime.RunOptions())
        self._binding, self.call = binding, (arrays[0], arrays[1], run)
        return self.call


_bound_calls: "weakref.WeakSet[BoundCall]" = weakref.WeakSet()


def _unbind_inherited_sessions() -> None:
    for bound in _bound_calls:
        vars(bound).pop("call", None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unbind_inherited_sessions)
