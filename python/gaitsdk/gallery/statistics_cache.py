"""The decision engine's fitted statistics, as the bytes that a store caches."""

from typing import NamedTuple

import msgspec

from gaitsdk.decisions.engine import DecisionEngine, Snapshot


class _CachedStatistics(NamedTuple):
    """What the model with this digest had fitted when the store's `change_count` had this value."""

    model_digest: str
    change_count: int
    snapshot: Snapshot


def encode_statistics(engine: DecisionEngine, change_count: int) -> bytes:
    return msgspec.msgpack.encode(
        _CachedStatistics(engine.model.digest, change_count, engine.take_snapshot())
    )


def decode_statistics(cache: bytes, engine: DecisionEngine, change_count: int) -> Snapshot | None:
    """Return the snapshot as of `change_count`, or None if it is unreadable or another model's."""
    try:
        cached = msgspec.msgpack.decode(cache, type=_CachedStatistics)
    except msgspec.DecodeError:
        return None
    if cached.model_digest != engine.model.digest:
        return None
    fit = cached.snapshot.fit
    return cached.snapshot._replace(
        fit=fit._replace(change_count=fit.change_count + change_count - cached.change_count)
    )
