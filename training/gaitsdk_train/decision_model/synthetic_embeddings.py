"""Simulated embeddings. Each `EmbeddingSpace` stands for one embedder; the model trains on thousands."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gaitsdk.validation import FloatArray, IndexArray

_ACTIVATIONS: list[Callable[[FloatArray], FloatArray]] = [
    lambda x: np.maximum(x, 0),
    lambda x: np.tanh(x),
    lambda x: np.sin(x),
    lambda x: np.sqrt(np.abs(x)),
    lambda x: np.exp(np.minimum(x / 2, 4)),
]


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


class RandomSampler:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def sample_normal(self, *shape: Any) -> FloatArray:
        return self.rng.standard_normal(shape, np.float32)

    def sample_or_zero(self, probability: float, low: float, high: float) -> float:
        return self.rng.uniform(low, high) if self.rng.random() < probability else 0.0


class Domain(NamedTuple):
    """How one camera or site changes all the samples that it records.

    Attributes:
        trait_offset: Added to the traits.
        embedding_offset: Added to the embedding, in a direction that people need not vary in.
        trait_gains: Multiplies a person's traits; a view hides some of them.
        hidden_fractions: For each trait, the fraction of its variance that only shifted domains show.
        noise_gains: Multiplies the within-person noise.
    """

    trait_offset: FloatArray
    embedding_offset: FloatArray
    trait_gains: FloatArray
    hidden_fractions: FloatArray
    noise_gains: FloatArray


class EmbeddingSpace(RandomSampler):
    """A fixed population, whose traits are the embedding itself or pass through a nonlinear feature map.

    `domains[0]` changes nothing, and `add_domain` appends others.
    """

    def __init__(self, rng: np.random.Generator, person_count: int, dimension: int) -> None:
        super().__init__(rng)
        self.person_count, self.dimension = person_count, dimension
        is_nonlinear = rng.random() < 0.45
        trait_count = int(sample_log_uniform(rng, 8, 128)) if is_nonlinear else dimension
        self._population = Population(rng, person_count, trait_count)
        self._feature_map = FeatureMap(rng, trait_count, dimension) if is_nonlinear else None
        self._offset = self._sample_offset() / np.float32(dimension**0.5)
        zeros, ones = np.zeros(trait_count, np.float32), np.ones(trait_count, np.float32)
        self.domains = [Domain(zeros, np.zeros(dimension, np.float32), ones, zeros, ones)]

    def add_domain(self, shift: float, distortion: float = 0, noise_gain: float = 1) -> int:
        """Add a domain and return its index.

        Args:
            shift: The length of its offset, relative to the spread of the embeddings.
            distortion: From 0 to 1, how much it also changes which traits and which noise are visible.
            noise_gain: Multiplies the within-person noise.
        """
        rng, trait_count = self.rng, len(self.domains[0].trait_offset)
        isotropic_fraction = rng.choice([0, 1, rng.random()])
        direction = _normalize(
            self.sample_normal(trait_count) * self._population.between ** rng.uniform(0.3, 1)
        )
        gains = np.exp(
            distortion * (0.5 * self.sample_normal(2, trait_count) - [[rng.uniform(0, 1)], [0.25]])
        )
        self.domains.append(
            Domain(
                direction * np.float32(shift * (1 - isotropic_fraction) ** 0.5),
                _normalize(self.sample_normal(self.dimension)) * np.float32(shift * isotropic_fraction**0.5),
                gains[0].astype(np.float32),
                (distortion * rng.random(trait_count) ** sample_log_uniform(rng, 0.5, 4)).astype(np.float32),
                (noise_gain * gains[1]).astype(np.float32),
            )
        )
        return len(self.domains) - 1

    def add_camera(self) -> int:
        """Add a domain with a random shift and distortion, and return its index."""
        distortion = self.sample_or_zero(0.5, 0, 1)
        noise_gain = sample_log_uniform(self.rng, 0.5, 1.4) ** distortion
        return self.add_domain(sample_log_uniform(self.rng, 0.35, 2), distortion, noise_gain)

    def generate(
        self,
        people: IndexArray,
        recordings: IndexArray,
        domains: IndexArray | int = 0,
        correlation: float = 0,
    ) -> FloatArray:
        """Return an embedding for each entry of `people`.

        Samples of one person and recording share part of their noise, and `correlation` increases that part.
        """
        domain = _select_domains(self.domains, domains)
        traits = self._population.generate(people, recordings, domain, correlation)
        features = self._feature_map(traits) if self._feature_map else traits
        return np.ascontiguousarray(features + (self._offset + domain.embedding_offset), np.float32)

    def _sample_offset(self) -> FloatArray:
        """Raw measurements and rectified outputs have one sign; a network's outputs may lie in any cone."""
        rng, kind = self.rng, self.rng.random()
        if kind < 0.14:
            length = sample_log_uniform(rng, 1, 3 if kind < 0.09 else 30)
            return rng.uniform(0.6, 1.4, self.dimension).astype(np.float32) * length
        limits = (0.15, 1.5) if kind < 0.86 else (1.5, 5) if kind < 0.97 else (5, 30)
        return self.sample_normal(self.dimension) * (0 if kind < 0.6 else sample_log_uniform(rng, *limits))


def _select_domains(domains: Sequence[Domain], indices: IndexArray | int) -> Domain:
    if isinstance(indices, int) or len(domains) == 1:
        return domains[int(np.max(indices))]
    return Domain(*(np.stack(field)[indices] for field in zip(*domains, strict=True)))


class FeatureMap(RandomSampler):
    """Like a network's last layer, or hand-made features: each person lies on a curved manifold."""

    def __init__(self, rng: np.random.Generator, trait_count: int, dimension: int) -> None:
        super().__init__(rng)
        self._weights = self.sample_normal(trait_count, dimension) * sample_log_uniform(rng, 0.6, 2.5)
        self._bias = self.sample_normal(dimension) * rng.uniform(0, 1)
        self._activation = _ACTIVATIONS[rng.integers(len(_ACTIVATIONS))]
        traits = self.sample_normal(128, trait_count) / trait_count**0.5
        features = self._activation(traits @ self._weights + self._bias)
        self._mean, self._spread = features.mean(axis=0), float(features.var(axis=0).sum()) ** 0.5 + 1e-6
        deviations = _normalize(np.exp(rng.uniform(0, 1) * self.sample_normal(dimension)))
        self._noise = deviations * self.sample_or_zero(0.5, 0, 0.7)

    def __call__(self, traits: FloatArray) -> FloatArray:
        features: FloatArray = (
            self._activation(traits @ self._weights + self._bias) - self._mean
        ) / self._spread
        return features + self._noise * self.sample_normal(*features.shape) if self._noise.any() else features


class Population(RandomSampler):
    """People's traits, and how these vary from one sample to the next."""

    def __init__(self, rng: np.random.Generator, person_count: int, trait_count: int) -> None:
        super().__init__(rng)
        self._person_count, self._trait_count = person_count, trait_count
        self.between, self._within = self._sample_spectra()
        self._centres = self._sample_centres() * self.between
        self._hidden_centres = self.sample_normal(person_count, trait_count) * self.between
        self._noise_level = self._sample_noise_level()
        self._person_scales = np.exp(self.sample_or_zero(0.8, 0, 0.35) * self.sample_normal(person_count, 1))
        self._sample_scale_deviation = self.sample_or_zero(0.8, 0, 0.35)
        self._recording_fraction = self.sample_or_zero(0.5, 0, 0.75)
        # Overlapping clips of one recording are near copies.
        self._copy_fraction = 1 - sample_log_uniform(rng, 0.003, 0.3) if rng.random() < 0.025 else 0
        self._habit_fraction = self.sample_or_zero(0.35, 0, 0.6)
        self._habits = self.sample_normal(
            person_count, rng.integers(1, 4) if self._habit_fraction else 0, trait_count
        )
        self._view_fraction = self.sample_or_zero(0.35, 0.1, 0.8)
        self._views = self.sample_normal(rng.integers(2, 12), trait_count) * rng.permutation(self._within)
        self._outlier_rate = self.sample_or_zero(0.4, 0, 1) ** 2 * 0.2
        self._outliers = (
            self.sample_normal(rng.integers(1, 4), trait_count) * self._within * rng.uniform(0, 1.5)
        )

    def generate(
        self, people: IndexArray, recordings: IndexArray, domain: Domain, correlation: float
    ) -> FloatArray:
        rng, count = self.rng, len(people)
        _, visits = np.unique(recordings * self._person_count + people, return_inverse=True)
        noise = self.sample_normal(count, self._trait_count) * self._within
        if shared_fraction := 1 - (1 - max(self._recording_fraction, self._copy_fraction)) * (
            1 - correlation
        ):
            shared = self.sample_normal(visits.max() + 1, self._trait_count) * self._within
            noise = _blend(noise, shared[visits], shared_fraction)
        # Strongly correlated samples share their other variation too.
        draws = visits if self._copy_fraction or rng.random() < 1.5 * correlation else np.arange(count)
        if self._habit_fraction:
            amounts = (
                self.sample_normal(count, 1, self._habits.shape[1])[draws] / self._habits.shape[1] ** 0.5
            )
            noise = _blend(noise, (amounts @ self._habits[people])[:, 0] * self._within, self._habit_fraction)
        if self._view_fraction:
            views = self._views[rng.integers(len(self._views), size=count)[draws]]
            noise = _blend(noise, views, self._view_fraction)
        scales = np.exp(self._sample_scale_deviation * self.sample_normal(count, 1))[draws]
        noise *= self._noise_level * self._person_scales[people] * scales * domain.noise_gains
        centres = self._centres[people]
        if domain.hidden_fractions.any():
            centres = domain.trait_gains * _blend(
                centres, self._hidden_centres[people], domain.hidden_fractions
            )
        if self._outlier_rate:
            # A poor sample says little about its person, and resembles other poor samples.
            lost = ((rng.random(count) < self._outlier_rate) * rng.uniform(0.2, 1, count))[draws, None]
            outliers = self._outliers[rng.integers(len(self._outliers), size=count)[draws]]
            centres = centres + lost.astype(np.float32) * (outliers - centres)
        scale = np.float32((1 + self._noise_level**2) ** 0.5)
        return np.asarray((centres + noise) / scale + domain.trait_offset, np.float32)

    def _sample_power_law(self, min_rank: int) -> FloatArray:
        rng, ranks = self.rng, np.arange(self._trait_count, dtype=np.float32)
        knee = sample_log_uniform(rng, min(min_rank, self._trait_count), 2 * self._trait_count)
        variances = (ranks + sample_log_uniform(rng, 1.5, 10)) ** -self.sample_or_zero(0.85, 0, 1.7)
        return _normalize(np.sqrt(variances / (1 + (ranks / knee) ** rng.uniform(2, 10))))

    def _sample_spectra(self) -> tuple[FloatArray, FloatArray]:
        """Return the deviations along each axis, between people and within one."""
        rng, between = self.rng, self._sample_power_law(7)
        if rng.random() < 0.5:
            # Training for cosine distance leaves noise of much the same shape as the signal.
            within = _normalize(between ** rng.uniform(0.4, 1.1))
        else:
            keys = np.log1p(np.arange(self._trait_count)) + rng.uniform(0, 3) * self.sample_normal(
                self._trait_count
            )
            within = self._sample_power_law(6)[np.argsort(np.argsort(keys))]
        floor = sample_log_uniform(rng, 1e-3, 0.5)
        return between, np.sqrt((1 - floor) * within**2 + floor / self._trait_count)

    def _sample_centres(self) -> FloatArray:
        """Return centres with clusters of similar people, a few near twins, and unequal norms."""
        rng, count = self.rng, self._person_count
        centres = self.sample_normal(count, self._trait_count)
        if cluster_fraction := self.sample_or_zero(0.55, 0.05, 0.7):
            clusters = self.sample_normal(
                int(sample_log_uniform(rng, 2, max(8, count / 2))), self._trait_count
            )
            centres = _blend(centres, clusters[rng.integers(len(clusters), size=count)], cluster_fraction)
        twins = np.flatnonzero(rng.random(count) < self.sample_or_zero(0.4, 0, 0.12) * min(1, count / 100))
        twin_fractions = rng.uniform(0.4, 0.95, (len(twins), 1)).astype(np.float32) ** 2
        centres[twins] = _blend(centres[twins], centres[rng.integers(count, size=len(twins))], twin_fractions)
        centres *= np.exp(self.sample_or_zero(0.6, 0, 0.4) * self.sample_normal(count, 1))
        return centres

    def _sample_noise_level(self) -> float:
        """From flawless to barely usable, which depends on how many dimensions separate people."""
        effective_dimension = 1 / float((self.between**4).sum())
        max_variance = min(max(effective_dimension**0.5 - 1, 0.5), 8)
        limits = (0.001, 0.15) if self.rng.random() < 0.12 else (max_variance / 20, max_variance)
        return float(sample_log_uniform(self.rng, *limits) ** 0.5)


def _normalize(values: FloatArray) -> FloatArray:
    return (values / np.linalg.norm(values)).astype(np.float32)


def _blend(own: FloatArray, shared: FloatArray, shared_fraction: float | FloatArray) -> FloatArray:
    blended: FloatArray = (1 - shared_fraction) ** 0.5 * own + shared_fraction**0.5 * shared
    return blended
