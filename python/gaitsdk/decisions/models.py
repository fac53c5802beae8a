"""The kinds of decision model, which differ in the context that they read.

Each gives logits of shape (probes, 1 + candidates), against "non-mated": first "enrolled, but none of the
candidates", then each candidate. The default kind adds an axis with a match score beside each logit.
"""

import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from gaitsdk import _core
from gaitsdk._core import Core, ProbeOptions, Shortlists
from gaitsdk.decisions.thresholds import NEW_THRESHOLD, NonMatedTail
from gaitsdk.errors import ModelError
from gaitsdk.inference import BoundCall, OnnxModel
from gaitsdk.validation import FloatArray

MODEL_KIND = "enroller"
DEFAULT_MODEL_PATH = Path(__file__).parent.parent / "models" / "enroller.onnx"
OUTPUT_NAME = "logits"
TOKENS_NAME = "tokens"
# Later versions of the tokens only append features.
_VERSION_1_FEATURE_COUNT = 64
# A candidate's inverse sample count, and the fraction of its samples that were assigned automatically.
_SIZE_AND_ORIGIN_FEATURES = slice(33, 35)
_ESTABLISHED_SAMPLE_COUNT = 12


class DecisionModel(ABC):
    """`embedder` and `dimension` are what it was trained for, or None if it suits any."""

    # Whether it was trained on groups of samples, and on unsure samples as candidates.
    supports_groups = False
    # The model bound to the tokens and outputs of one probe, if it has that form.
    single_call: BoundCall | None = None

    def __init__(self, onnx: OnnxModel) -> None:
        self.onnx = onnx
        self.digest = hashlib.sha256(onnx.content).hexdigest()
        self.embedder: str | None = onnx.metadata.get("embedder")
        self.dimension: int | None = onnx.metadata.get("dimension")
        self.new_threshold = float(onnx.metadata.get("new_cut", NEW_THRESHOLD))

    @abstractmethod
    def compute_logits(
        self, core: Core, rows: FloatArray, excluded_ids: Sequence[int], options: ProbeOptions | None = None
    ) -> tuple[Shortlists, FloatArray]:
        """Return the candidates and outputs for `rows`, of shape (D,) or (N, D).

        The outputs of a single probe are valid until this thread's next call.
        """

    @abstractmethod
    def refit(self, core: Core, *, warm: bool) -> NonMatedTail:
        """Refit the core's statistics, and return the tail of non-mated probes' scores."""


class DistanceModel(DecisionModel):
    """Reads distances relative to the statistics of the gallery and its background."""

    def __init__(self, onnx: OnnxModel) -> None:
        super().__init__(onnx)
        version = onnx.metadata["tokens_version"]
        if version not in (1, _core.TOKENS_VERSION):
            raise ValueError(f"it reads tokens of version {version}")
        self.supports_groups = version > 1
        self._feature_count = _core.FEATURE_COUNT if version > 1 else _VERSION_1_FEATURE_COUNT
        if self.supports_groups:
            self.single_call = onnx.bind(
                TOKENS_NAME,
                (1, _core.TOKEN_COUNT, _core.FEATURE_COUNT),
                OUTPUT_NAME,
                (1, _core.TOKEN_COUNT, 2),
            )

    def compute_logits(
        self, core: Core, rows: FloatArray, excluded_ids: Sequence[int], options: ProbeOptions | None = None
    ) -> tuple[Shortlists, FloatArray]:
        probe_count = 1 if rows.ndim == 1 else (options and len(options.group_sizes)) or len(rows)
        if probe_count == 1 and self.single_call:
            tokens, outputs, run = self.single_call.call
            shortlists = core.write_tokens(rows, excluded_ids, tokens, options)
            run()
            return shortlists, outputs
        tokens = np.empty((probe_count, _core.TOKEN_COUNT, _core.FEATURE_COUNT), np.float32)
        return core.write_tokens(rows, excluded_ids, tokens, options), self.run(tokens)

    def run(self, tokens: FloatArray) -> FloatArray:
        """Return the outputs for tokens of shape (N, TOKEN_COUNT, features)."""
        return self.onnx.run({TOKENS_NAME: np.ascontiguousarray(tokens[..., : self._feature_count])})[0]

    def refit(self, core: Core, *, warm: bool) -> NonMatedTail:
        tokens, shortlists = core.refit(warm)
        if not len(tokens):
            return NonMatedTail()
        match_scores = np.atleast_3d(self.run(tokens))[:, 1:, -1]
        is_counted, (identity_count, sample_count, _) = shortlists.get_identity_ids() > 0, core.get_counts()
        if sample_count >= _ESTABLISHED_SAMPLE_COUNT * identity_count:
            # Among established identities, a small automatic one is often a split. Its scores would pass for
            # the tail and raise the threshold for everyone, which causes further splits.
            inverse_counts, automatic_fractions = np.moveaxis(tokens[:, 1:, _SIZE_AND_ORIGIN_FEATURES], 2, 0)
            is_small = inverse_counts * sample_count / identity_count > 4
            is_counted &= ~(is_small & (automatic_fractions == 1))
        best = np.where(is_counted, match_scores, match_scores.min()).max(axis=1)
        return NonMatedTail.fit(best, min(identity_count, len(best)))


class NeighbourModel(DecisionModel):
    """The paper's model: reads the coordinates of the probe, its neighbours and their identities' means."""

    def __init__(self, onnx: OnnxModel) -> None:
        super().__init__(onnx)
        self.dimension = int(onnx.metadata["dimension"])
        self._k = int(onnx.metadata["k"])
        self._tail = NonMatedTail(**onnx.metadata["stranger_tail"])
        self._identity_count = max(float(onnx.metadata["gallery_people"]), 1)
        self._input_names = [graph_input.name for graph_input in onnx.session.get_inputs()]

    def compute_logits(
        self, core: Core, rows: FloatArray, excluded_ids: Sequence[int], options: ProbeOptions | None = None
    ) -> tuple[Shortlists, FloatArray]:
        context, shortlists = core.build_neighbour_context(rows, excluded_ids, self._k, options)
        return shortlists, self.onnx.run({name: context[name] for name in self._input_names})[0]

    def refit(self, core: Core, *, warm: bool) -> NonMatedTail:
        core.refit()  # For the linker, and for matching unsure samples.
        # The tail was measured on galleries of one size, and each further identity is another chance to
        # match.
        growth = math.log(max(core.get_counts()[0] / self._identity_count, 1))
        return self._tail._replace(level=self._tail.level + self._tail.scale * growth)


def load_model(path: str | os.PathLike[str]) -> DecisionModel:
    onnx = OnnxModel(path, MODEL_KIND)
    try:
        model = {"geometry": DistanceModel, "neighbours": NeighbourModel}[onnx.metadata["context"]](onnx)
        _check_model_runs(model)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{str(path)!r} is not a decision model that this version can run ({error}). "
            "Export it again with gaitsdk-train, or upgrade gaitsdk."
        ) from None
    return model


@cache
def load_default_model() -> DistanceModel:
    model = load_model(DEFAULT_MODEL_PATH)
    assert isinstance(model, DistanceModel)
    return model


def _check_model_runs(model: DecisionModel) -> None:
    """A model that cannot run should fail when it is opened, not in the middle of a write."""
    probes = np.ones((2, model.dimension or _core.MIN_DIMENSION), np.float32)
    core = Core(probes.shape[1])
    core.add(probes, ([1, 2], [1, 2], [True, True], [0, 0], [0, 0], [0, 0]))
    shortlists, outputs = model.compute_logits(core, probes, ())
    shape = (2, 1 + shortlists.get_identity_ids().shape[1])
    if outputs.shape != ((*shape, 2) if model.supports_groups else shape) or not np.isfinite(outputs).all():
        raise ValueError(f"its output, of shape {outputs.shape}, is not a finite logit for each candidate")
