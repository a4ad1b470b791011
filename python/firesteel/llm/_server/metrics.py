"""What /metrics shows. No label holds anything that a client wrote."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from firesteel.llm._model import Model

# From the engine's statistics: the metric's name, and its help.
_GAUGES = {
    "running": ("sequences_running", "Sequences in the batch"),
    "waiting": ("sequences_waiting", "Sequences in the queue"),
    "pages_total": ("cache_pages", "Pages of the key-value cache"),
    "pages_used": ("cache_pages_used", "Pages that sequences hold"),
    "pages_cached": ("cache_pages_idle", "Pages that are kept only for their prefixes"),
}
_COUNTERS = {
    "steps": ("steps", "Runs of the model"),
    "prompt_tokens": ("prompt_tokens", "Tokens of prompts"),
    "cached_tokens": ("cached_tokens", "Tokens of prompts that were found in the cache"),
    "generated_tokens": ("generated_tokens", "Tokens generated"),
    "drafted_tokens": ("drafted_tokens", "Tokens guessed by speculation"),
    "accepted_tokens": ("accepted_tokens", "Guessed tokens that were right"),
    "preemptions": ("preemptions", "Times that a sequence had to give up its pages"),
}
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250)


class _EngineCollector(Collector):
    def __init__(self, model: Model) -> None:
        self._native = model.native

    def collect(self) -> Iterator[Metric]:
        statistics = self._native.statistics()
        for family, table in (GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS):
            for key, (name, meaning) in table.items():
                yield family(f"firesteel_{name}", meaning, statistics[key])


class Metrics:
    def __init__(self, model: Model) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(_EngineCollector(model))
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "firesteel_requests",
            "Requests that have ended; status 499 means that the client left",
            ("route", "status"),
            registry=registry,
        )
        self.request_seconds = Histogram(
            "firesteel_request_seconds",
            "From a request's headers to the end of its reply",
            ("route",),
            buckets=_SECONDS,
            registry=registry,
        )
        self.first_token_seconds = Histogram(
            "firesteel_first_token_seconds",
            "From a request's headers to its first token",
            buckets=_SECONDS,
            registry=registry,
        )
