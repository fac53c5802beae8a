"""Simulated embeddings with the labels of an embeddings file."""

import numpy as np

from gaitsdk.embedding_files import EmbeddingSet
from support.simulated_embeddings import EmbeddingGenerator


def generate_labelled_embeddings(
    people, recordings=3, views=3, dimension=24, noise=0.4, seed=0, embedder="simulated"
):
    """People are numbered from 1."""
    who, recording, view = np.indices((people, recordings, views)).reshape(3, -1)
    embeddings = EmbeddingGenerator(people, dimension, rank=16, noise=noise, seed=seed).draw(who)
    return EmbeddingSet(embeddings, who + 1, recording, view, embedder=embedder)
