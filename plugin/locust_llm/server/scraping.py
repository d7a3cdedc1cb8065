"""Samples the server's own metrics for as long as a run lasts."""

from collections.abc import Callable

import gevent

from locust_llm.client.target import Target
from locust_llm.server.http import HttpClient
from locust_llm.server.metrics import MetricsScraper
from locust_llm.server.options import ServerOptions
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.server_samples import ServerSample


class Scraping:
    def __init__(
        self,
        options: ServerOptions,
        target: Target,
        every_s: float,
        record: Callable[[list[ServerSample]], None],
        clock: Callable[[], float],
    ) -> None:
        self.latest: dict[str, ServerSample] = {}  # by replica
        self._every_s, self._record = every_s, record
        self._named = options.metrics_url is not None
        named = [f"{target.host}/metrics"] if options.metrics_url is None else options.metrics_url
        self._http, self._expected = HttpClient(target), len(set(named))
        self._greenlet = gevent.spawn(self._scrape_on, MetricsScraper(named, self._http, clock))

    def close(self) -> list[str]:
        """Stop, and return a note if an address that the user named gave nothing."""
        self._greenlet.kill()
        self._http.close()
        silent = self._expected - len(self.latest)
        if silent and self._named:
            return [
                f"{flag('metrics_url')}: {silent} of {self._expected} gave no metrics. Check them."
            ]
        return []

    def _scrape_on(self, scraper: MetricsScraper) -> None:
        while True:
            samples = scraper.poll()
            self._record(samples)
            self.latest |= {sample.replica: sample for sample in samples}
            gevent.sleep(self._every_s)
