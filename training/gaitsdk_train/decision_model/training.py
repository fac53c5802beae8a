"""Training the default decision model and its linker from nothing but a seed."""

import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from gaitsdk import _core
from gaitsdk.decisions.link_tokens import LINK_FEATURE_COUNT
from gaitsdk.decisions.linking import LINKER_KIND
from gaitsdk.decisions.models import MODEL_KIND
from gaitsdk_train.decision_model.fitting import DECISION_OBJECTIVE, LINK_OBJECTIVE, Dataset, fit_network
from gaitsdk_train.decision_model.network import DistanceTransformer, export_network
from gaitsdk_train.decision_model.simulation import SimulationResult, Simulator

DEFAULT_GALLERY_COUNT = 9000
_WIDTH = 64
_LEARNING_RATE = 6e-3
_MIN_STREAM_COUNT, _MIN_STEP_COUNT = 4, 30

_logger = logging.getLogger(__name__)


class Stage(NamedTuple):
    """A stage's new galleries, new streams and training steps, as fractions of the gallery count."""

    galleries: float
    streams: float
    steps: float


# A gallery that fills itself is shaped by the model in use, so each stage's model runs the next stage's
# streams.
_STAGES = [Stage(0.2, 0, 0.07), Stage(0.2, 0.02, 0.13), Stage(0.25, 0.06, 0.4), Stage(0.35, 0.12, 1.6)]


def train_simulated(
    path: str | os.PathLike[str],
    seed: int = 0,
    galleries: int = DEFAULT_GALLERY_COUNT,
    workers: int | None = None,
) -> float:
    """Train the default decision model and its linker, on a GPU if there is one.

    Args:
        path: The model's file. The linker is written beside it, as NAME-linker.onnx.
        seed: Fixes the simulated galleries and the initial weights.
        galleries: The number of labelled galleries. The streams and the steps are proportional to it.
        workers: The number of simulating processes. The default is one for each core.

    Returns:
        The model's final training loss.
    """
    target = Path(path)
    metadata = {"command": f"gaitsdk-train enroller --simulated --seed {seed} --galleries {galleries}"}
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    batch_size = 64 * max(galleries // 1400, 4)
    torch.manual_seed(seed)
    # Saturated softmax outputs are denormal, which a CPU multiplies slowly.
    torch.set_flush_denormal(True)
    network = DistanceTransformer(_core.FEATURE_COUNT, _WIDTH)
    decisions, links = Dataset(DECISION_OBJECTIVE, device), Dataset(LINK_OBJECTIVE, device)

    def collect(results: Iterator[SimulationResult]) -> None:
        for decision_examples, link_examples in results:
            decisions.append(decision_examples)
            for examples in link_examples:
                links.append(examples)

    with (
        Simulator(seed, workers or os.cpu_count() or 1) as simulator,
        tempfile.TemporaryDirectory() as directory,
    ):
        model, linker = Path(directory, "model.onnx"), Path(directory, "linker.onnx")
        labelled = simulator.submit_labelled_galleries(0, int(_STAGES[0].galleries * galleries) + 1)
        for index, stage in enumerate(_STAGES):
            stream_count = max(int(stage.streams * galleries), _MIN_STREAM_COUNT) if index else 0
            streams = simulator.submit_streams(
                index, stream_count, model, linker if linker.exists() else None
            )
            collect(labelled)
            # The workers simulate these while this stage's networks train.
            for following in _STAGES[index + 1 : index + 2]:
                labelled = simulator.submit_labelled_galleries(
                    index + 1, int(following.galleries * galleries)
                )
            collect(streams)
            if stage is _STAGES[-1]:
                model, linker = target, target.with_name(f"{target.stem}-linker.onnx")
            step_count = max(int(stage.steps * galleries), _MIN_STEP_COUNT)
            _logger.info("Stage %d of %d: fitting to %d examples.", index + 1, len(_STAGES), len(decisions))
            loss = fit_network(network, decisions, step_count, batch_size, _LEARNING_RATE)
            export_network(network, model, MODEL_KIND, metadata)
            if len(links):
                # The linker has far fewer examples, so it starts from what the model has learned.
                link_network = network.extend_features(LINK_FEATURE_COUNT)
                fit_network(
                    link_network, links, max(step_count // 8, _MIN_STEP_COUNT), batch_size, _LEARNING_RATE / 2
                )
                export_network(link_network, linker, LINKER_KIND, metadata)
            _logger.info("Stage %d of %d: loss %.4f.", index + 1, len(_STAGES), loss)
    return loss
