"""Decisions on people as a tracker follows them, frame by frame."""

from gaitsdk.live.identifier import Storing
from gaitsdk.live.summary import TrackSummary
from gaitsdk.live.tracks import LiveTracks

__all__ = ["LiveTracks", "Storing", "TrackSummary"]
