"""Simulated embeddings for tests and benchmarks, from a generator that the default model never trained on."""

import numpy as np


class EmbeddingGenerator:
    """Identities are points in `rank` dimensions, which a random map spreads over `dimension`."""

    def __init__(self, people, dimension=64, rank=32, noise=0.3, seed=0):
        self.rng = np.random.default_rng(seed)
        self.noise = noise
        self.centres = self.rng.standard_normal((people, rank), np.float32)
        self.mixing = self.rng.standard_normal((rank, dimension), np.float32) / rank**0.5

    def draw(self, labels):
        """Return a sample for each identity index in `labels`, or for that one index."""
        centres = self.centres[labels]
        points = (centres + self.noise * self.rng.standard_normal(centres.shape, np.float32)) @ self.mixing
        return points + 0.1 * self.rng.standard_normal(points.shape, np.float32)

    def fill(self, gallery, people, each=4):
        """Add identities 0 to `people` - 1, named by index, and return the sample ids."""
        labels = np.repeat(np.arange(people), each)
        return gallery.add(self.draw(labels), labels)
