"""Nearest-neighbour libraries tuned to a target recall, and the paper's model on top of them."""

import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import faiss
import hnswlib
import numpy as np
import torch
from usearch.index import Index as Usearch

from gaitsdk.inference import OnnxModel
from gaitsdk_train.export import export_onnx
from gaitsdk_train.set_transformer.network import SetTransformer
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe

K = 16
PAPER_K = 8
SEARCH_WIDTHS = np.unique(np.geomspace(K, 2048, 22).astype(int)).tolist()


class Peer(NamedTuple):
    """`search` takes a matrix of probes. `set_search_width` trades speed for recall."""

    name: str
    search: Callable
    set_search_width: Callable


def build_faiss_peer(name, description, set_parameter, samples):
    index = faiss.index_factory(samples.shape[1], description, faiss.METRIC_L2 if "PQ" in description else 0)
    index.train(samples[:40_000])
    index.add(samples)
    return Peer(
        name,
        lambda probes: index.search(probes, K)[1],
        lambda search_width: set_parameter(index, search_width),
    )


def build_faiss_flat(samples):
    return build_faiss_peer("faiss flat", "Flat", lambda index, search_width: None, samples)


def build_faiss_hnsw(samples):
    return build_faiss_peer(
        "faiss HNSW",
        "HNSW16",
        lambda index, search_width: setattr(index.hnsw, "efSearch", search_width),
        samples,
    )


def build_faiss_fast_scan(samples):
    width = min(samples.shape[1], 48)
    description = f"PCA{width},PQ{width}x4fs,RFlat"
    return build_faiss_peer(
        "faiss fast-scan",
        description,
        lambda index, search_width: setattr(index, "k_factor", search_width / K),
        samples,
    )


def build_faiss_ivf_fast_scan(samples):
    width, list_count = min(samples.shape[1], 48), max(min(int(len(samples) ** 0.5), len(samples) // 40), 1)

    def set_search_width(index, search_width):
        index.k_factor, faiss.extract_index_ivf(index).nprobe = 3, search_width

    description = f"PCA{width},IVF{list_count},PQ{width}x4fs,RFlat"
    return build_faiss_peer("faiss IVF fast-scan", description, set_search_width, samples)


def build_hnswlib(samples):
    index = hnswlib.Index("ip", samples.shape[1])
    index.init_index(len(samples), M=16, ef_construction=100)
    index.add_items(samples, num_threads=1)
    return Peer("hnswlib", lambda probes: index.knn_query(probes, K, num_threads=1)[0], index.set_ef)


def build_usearch(samples):
    index = Usearch(ndim=samples.shape[1], metric="ip", dtype="f16", connectivity=16, expansion_add=100)
    index.add(np.arange(len(samples)), samples, threads=1)

    def search_index(probes):
        return index.search(probes, K, threads=1).keys.reshape(len(probes), -1)

    return Peer(
        "usearch", search_index, lambda search_width: setattr(index, "expansion_search", search_width)
    )


PEER_BUILDERS = {
    "flat": build_faiss_flat,
    "fast-scan": build_faiss_fast_scan,
    "ivf-fast-scan": build_faiss_ivf_fast_scan,
    "faiss-hnsw": build_faiss_hnsw,
    "hnswlib": build_hnswlib,
    "usearch": build_usearch,
}


def compute_recall(result_ids, exact_ids):
    return (
        np.mean(
            [
                len(set(a) & set(b))
                for a, b in zip(np.asarray(result_ids).tolist(), exact_ids.tolist(), strict=True)
            ]
        )
        / K
    )


def build_tuned_peers(names, samples, probes, exact_ids, target_recall):
    """Yield each peer that reaches `target_recall`, at the minimum search width, and its build seconds."""
    for name in names:
        start_time = time.perf_counter()
        peer = PEER_BUILDERS[name](samples)
        build_seconds = time.perf_counter() - start_time
        for search_width in SEARCH_WIDTHS:
            peer.set_search_width(search_width)
            if compute_recall(peer.search(probes), exact_ids) >= target_recall:
                yield peer, build_seconds
                break


@cache
def load_paper_model(dimension):
    """Two layers as wide as the embedding. Random weights take the same time as trained ones."""

    def create_inputs(batch):
        vectors = torch.randn(batch, PAPER_K, dimension)
        codes = torch.zeros(batch, PAPER_K, dtype=torch.long)
        return {
            "probe": torch.randn(batch, dimension),
            "neighbours": vectors,
            "means": vectors / 2,
            "codes": codes,
        }

    network = SetTransformer(
        dimension, EnrollerRecipe(k=PAPER_K, width=dimension, heads=1 if dimension % 4 else 4)
    )
    with tempfile.TemporaryDirectory() as directory:
        export_onnx(network, create_inputs, ["logit"], Path(directory, "paper.onnx"), "benchmark", {})
        return OnnxModel(Path(directory, "paper.onnx"), "benchmark").session


def build_reference_pipeline(search, samples, identities):
    """Return a function that runs the paper's model on probes: a peer's search, NumPy, and ONNX Runtime."""
    session, means = (
        load_paper_model(samples.shape[1]),
        np.zeros((identities.max() + 1, samples.shape[1]), np.float32),
    )
    np.add.at(means, identities, samples)
    means /= np.maximum(np.bincount(identities), 1)[:, None]

    def decide_batch(probes):
        nearest = search(probes)[:, :PAPER_K]
        neighbour_identities = identities[nearest]
        codes = (neighbour_identities[:, :, None] == neighbour_identities[:, None]).argmax(axis=2)
        context = {
            "probe": probes,
            "neighbours": samples[nearest],
            "means": means[neighbour_identities],
            "codes": codes,
        }
        return session.run(None, context)

    return decide_batch
