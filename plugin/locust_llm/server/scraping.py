"""Samples the server's own metrics for as long as a run lasts."""

from collections.abc import Callable

import gevent

from locust_llm.client.target import Target, address_of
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
        urls, ca_file = list(dict.fromkeys(named)), options.ca_file
        # The key was given for the host, and goes nowhere else.
        own = [url for url in urls if address_of(url)[:3] == address_of(target.host)[:3]]
        groups = ((own, target.api_key), ([url for url in urls if url not in own], None))
        scrapers = [
            MetricsScraper(group, api_key=key, ca_file=ca_file, clock=clock)
            for group, key in groups
            if group
        ]
        self._expected = len(urls)
        self._greenlets = [gevent.spawn(self._scrape_on, scraper) for scraper in scrapers]

    def close(self) -> list[str]:
        """Stop, and return a note if an address that the user named gave nothing."""
        gevent.killall(self._greenlets)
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
