"""What `/metrics` shows. No label holds anything that a client chose."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from midspan.serve.gateway import Gateway

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics(Collector):
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.registry = registry = CollectorRegistry()
        self._requests = Counter(
            "midspan_requests", "Requests that have ended", ["api", "outcome"], registry=registry
        )
        self._seconds = Histogram(
            "midspan_answer_seconds", "Since arrival", ["api"], buckets=SECONDS, registry=registry
        )
        self.channels = Gauge("midspan_connections", "Open msgpack connections", registry=registry)
        registry.register(self)
        ProcessCollector(registry=registry)

    def count(self, api: str, outcome: str, arrived_at: float = 0.0) -> None:
        self._requests.labels(api, outcome).inc()
        if outcome == "answered":
            self._seconds.labels(api).observe(time.perf_counter() - arrived_at)

    def collect(self) -> Iterator[Metric]:
        load, is_ready = self._gateway.load(), self._gateway.status.state == "ready"
        yield GaugeMetricFamily("midspan_ready", "1 once the model is loaded", is_ready)
        yield GaugeMetricFamily("midspan_waiting", "Requests in the queue", load.waiting)
        yield GaugeMetricFamily("midspan_running", "Requests being decoded", load.running)
        yield GaugeMetricFamily("midspan_cache_bytes", "Held by KV caches", load.cache_bytes)
        yield CounterMetricFamily("midspan_passes", "Forward passes", load.passes)
        yield CounterMetricFamily("midspan_rows", "Token positions in those passes", load.rows)
