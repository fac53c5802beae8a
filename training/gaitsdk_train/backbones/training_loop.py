"""The training loop: batches, steps, validation and checkpoints."""

import copy
import logging
import os
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gaitsdk.errors import DataSetError, InvalidArgument
from gaitsdk.poses import Preprocessing
from gaitsdk_train.backbones.batches import BatchSampler, prefetch_batches
from gaitsdk_train.backbones.checkpoints import Checkpoint, load_weights, write_checkpoint
from gaitsdk_train.backbones.clips import generate_clip_groups
from gaitsdk_train.backbones.embedding import embed_groups
from gaitsdk_train.backbones.exporting import create_clip_embedder
from gaitsdk_train.backbones.networks.transformer import TransformerBackbone
from gaitsdk_train.backbones.optimization import Optimization
from gaitsdk_train.backbones.process_group import ProcessGroup
from gaitsdk_train.backbones.recipe import Recipe
from gaitsdk_train.datasets import DataSet, Split
from gaitsdk_train.datasets.simulated import simulate_data_set
from gaitsdk_train.progress import show_progress
from gaitsdk_train.recognition import cross_view_accuracy

_CHECKPOINT_INTERVAL_SECONDS = 60
_LOSS_INTERVAL_SECONDS = 0.5
_MIN_READOUT_BATCHES = 8
_MAX_READOUT_BATCHES = 100
_READOUT_STEP_FRACTION = 0.125
_INPUT_FITTING_BATCHES = 8
_MAX_BATCH_WORKERS = 4
_MAX_SIMULATED_IDENTITIES = 2000
_WALKS_PER_SIMULATED_IDENTITY = 4
_logger = logging.getLogger(__name__)


class TrainingLoop:
    """Trains `network` on the training identities of `split`, and validates it on the validation ones.

    Raises:
        DataSetError: Fewer than two training identities have a usable walk.
        InvalidArgument: `recipe.frame_stride` is above 1, and `network` is not a built-in transformer.
    """

    def __init__(
        self,
        network: nn.Module,
        data: DataSet,
        split: Split,
        preprocessing: Preprocessing,
        recipe: Recipe,
        process_group: ProcessGroup,
    ) -> None:
        if isinstance(network, TransformerBackbone):
            network.frame_stride = recipe.frame_stride
        elif recipe.frame_stride > 1:
            raise InvalidArgument(
                f"{type(network).__name__} trains on all frames; only GaitFormer and GaitPT can skip any.",
                parameter="frame_stride",
                value=1,
            )
        self._sampler = BatchSampler(data.select_identities(split.train), preprocessing, recipe.augmentation)
        if self._sampler.identity_count < 2:
            raise DataSetError(
                f"{str(data.path)!r} has too few people: only one to train on has a usable walk."
            )
        self._pretraining_sampler = (
            _create_pretraining_sampler(preprocessing, recipe) if recipe.pretraining_steps else self._sampler
        )
        self._validation = list(generate_clip_groups(data.select_identities(split.validation), preprocessing))
        self._network = network.to(process_group.device)
        self._recipe, self._process_group = recipe, process_group

    def run(self, checkpoint: Checkpoint, path: Path) -> None:
        """Run the steps after `checkpoint.step`, updating `checkpoint` and writing it to `path`."""
        recipe, is_rank_zero = self._recipe, self._process_group.is_rank_zero
        optimization = self._start_optimization(checkpoint, path)
        validation_steps = recipe.pretraining_steps + np.ceil(
            np.linspace(0, recipe.steps, min(recipe.validations, recipe.steps) + 1)[1:]
        )
        # On a CPU, workers would only take cores from the network.
        is_cuda = self._process_group.device.type == "cuda"
        worker_count = min(_MAX_BATCH_WORKERS, os.cpu_count() or 1) if is_cuda else 0
        steps = range(checkpoint.step, recipe.total_steps)
        loss, last_loss_time = np.nan, -np.inf
        last_save_time = time.monotonic()
        with (
            show_progress("Training", recipe.total_steps, checkpoint.step, is_rank_zero) as advance,
            closing(prefetch_batches(self._prepare_step, steps, worker_count)) as batches,
        ):
            for step, (seed, clips) in zip(steps, batches, strict=True):
                torch.manual_seed(seed)
                optimization.run_step(clips, step)
                checkpoint.step, now = step + 1, time.monotonic()
                should_validate = checkpoint.step in validation_steps
                should_save = should_validate or now - last_save_time > _CHECKPOINT_INTERVAL_SECONDS
                if should_save or now - last_loss_time > _LOSS_INTERVAL_SECONDS:
                    loss, last_loss_time = optimization.collect_loss(), now
                advance(f"loss {loss:.3f}")
                if should_validate and is_rank_zero:
                    self._validate_network(checkpoint, loss)
                if should_save:
                    if is_rank_zero:
                        checkpoint.weights = self._network.state_dict()
                        checkpoint.optimizers = optimization.get_state()
                        write_checkpoint(path, checkpoint)
                    last_save_time = time.monotonic()

    def _start_optimization(self, checkpoint: Checkpoint, path: Path) -> Optimization:
        network = self._network
        if checkpoint.step:
            load_weights(network, checkpoint.weights, path)
        elif isinstance(network, TransformerBackbone) and checkpoint.settings["fine_tune"] is None:
            rng = np.random.default_rng(self._recipe.seed)
            samplers = [self._sampler, self._pretraining_sampler] * (_INPUT_FITTING_BATCHES // 2)
            network.fit_input(
                torch.cat([self._draw_batch(sampler, rng) for sampler in samplers]).flatten(0, 1)
            )
        optimization = Optimization(network, self._recipe, self._process_group)
        if checkpoint.step:
            optimization.restore_state(checkpoint.optimizers)
        return optimization

    def _prepare_step(self, step: int) -> tuple[int, Tensor]:
        """Return a step's seed and batch. Neither depends on earlier steps, so a resumed run is identical."""
        rng = np.random.default_rng([self._recipe.seed, step, self._process_group.rank])
        seed = int(rng.integers(2**63))
        is_pretraining = step < self._recipe.pretraining_steps
        clips = self._draw_batch(self._pretraining_sampler if is_pretraining else self._sampler, rng)
        if (device := self._process_group.device).type == "cuda":
            # A new thread starts on device 0.
            with torch.cuda.device(device):
                clips = clips.pin_memory()
        return seed, clips

    def _draw_batch(self, sampler: BatchSampler, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(sampler.draw_batch(self._recipe.batch_people, self._recipe.batch_clips, rng))

    def _count_readout_batches(self, step: int) -> int:
        count = min(step, _MAX_READOUT_BATCHES)
        if isinstance(self._network, TransformerBackbone):
            # A batch with all its frames costs about one training step. This bounds the overhead.
            budget = int(_READOUT_STEP_FRACTION * self._recipe.steps / self._recipe.validations)
            return min(count, max(budget, _MIN_READOUT_BATCHES))
        return count

    def _validate_network(self, checkpoint: Checkpoint, loss: float) -> None:
        # Fitting the readout overwrites weights that training still needs.
        network = copy.deepcopy(self._network)
        embed_clips = create_clip_embedder(network, self._process_group.device)
        if fit_readout := getattr(network, "fit_readout", None):
            rng = np.random.default_rng(self._recipe.seed)
            fit_readout(
                self._draw_batch(self._sampler, rng).to(self._process_group.device)
                for _ in range(self._count_readout_batches(checkpoint.step))
            )

        rank1 = cross_view_accuracy(embed_groups(self._validation, embed_clips)).rank1
        checkpoint.validations[checkpoint.step] = rank1
        if checkpoint.best_step == checkpoint.step:
            checkpoint.best_weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
        _logger.info("Step %d: loss %.3f, validation rank-1 %.3f", checkpoint.step, loss, rank1)


def _create_pretraining_sampler(preprocessing: Preprocessing, recipe: Recipe) -> BatchSampler:
    identity_count = min(_MAX_SIMULATED_IDENTITIES, recipe.pretraining_steps * recipe.batch_people)
    seconds = 2 * preprocessing.frames / preprocessing.fps
    data = simulate_data_set(
        identity_count, _WALKS_PER_SIMULATED_IDENTITY, seconds, preprocessing.fps, recipe.seed
    )
    return BatchSampler(data, preprocessing, recipe.augmentation)
