"""Prometheus metrics and the request log. Both use route templates, never a request's path, query or body."""

import logging
import os
import time
from collections.abc import Awaitable, Iterable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gaitsdk.results import Decision, Status
from gaitsdk.results.browsing import Summary

_logger = logging.getLogger("gaitsdk.server.requests")

MULTIPROCESS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_BUCKET_SECONDS = (0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class Metrics:
    """The metrics of one worker. With several workers, each can report the totals of all."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        durations = Histogram(
            "gaitsdk_request_duration_seconds",
            "HTTP requests, by route and status code.",
            ("route", "code"),
            buckets=_BUCKET_SECONDS,
            registry=self._registry,
        )
        decisions = Counter(
            "gaitsdk_decisions", "Decisions, by status.", ("status",), registry=self._registry
        )
        self.get_duration_histogram = cache(durations.labels)
        self._decision_counters = {status: decisions.labels(status.value) for status in Status}

    def count_decisions(self, decisions: Iterable[Decision]) -> None:
        """Count each decision under its status."""
        for decision in decisions:
            self._decision_counters[decision.status].inc()

    def render(self, summary: Summary | None) -> bytes:
        """Return the Prometheus text format. `summary` is None while the store is unavailable."""
        source: Collector = self._registry
        if MULTIPROCESS_VARIABLE in os.environ:
            source = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
        return generate_latest(source) + generate_latest(_SummaryCollector(summary))


class _SummaryCollector(Collector):
    def __init__(self, summary: Summary | None) -> None:
        self._summary = summary

    def collect(self) -> Iterator[Metric]:
        summary = self._summary
        yield GaugeMetricFamily("gaitsdk_ready", "Whether the gallery can be read.", summary is not None)
        if summary:
            yield GaugeMetricFamily("gaitsdk_identities", "All identities.", summary.identity_count)
            yield GaugeMetricFamily(
                "gaitsdk_automatic_identities",
                "Identities that no user has named.",
                summary.automatic_identity_count,
            )
            yield GaugeMetricFamily("gaitsdk_samples", "Samples with an identity.", summary.sample_count)
            yield GaugeMetricFamily("gaitsdk_unsure_samples", "Samples without one.", summary.unsure_count)


class RequestObserver:
    """ASGI middleware that times each request, and logs it at DEBUG level, or at INFO level if it failed."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status_code = time.perf_counter(), 500

        def record_status(message: Message) -> Awaitable[None]:
            nonlocal status_code
            status_code = message.get("status", status_code)
            return send(message)

        try:
            return await self._app(scope, receive, record_status)
        finally:
            seconds, route = time.perf_counter() - start, getattr(scope.get("route"), "path", "unrouted")
            self._metrics.get_duration_histogram(route, status_code).observe(seconds)
            # A flood of rate-limited requests must not flood the log.
            level = logging.DEBUG if status_code < 400 or status_code == 429 else logging.INFO
            _logger.log(level, "%s %d %.1f ms", route, status_code, 1000 * seconds)
