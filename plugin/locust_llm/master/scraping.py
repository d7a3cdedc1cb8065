"""Samples the server's own metrics for as long as a run lasts."""

from collections.abc import Callable

import gevent

from locust_llm.client.target import address_of
from locust_llm.master.recorder import Recorder
from locust_llm.master.settings import Settings
from locust_llm.server.metrics import MetricsScraper
from locust_llm_core.runfolder.server_samples import ServerSample

_EVERY_S, _AT_MOST_EVERY_S = 1.0, 0.25
_SAMPLES_IN_A_WINDOW = 10  # a diagnosis needs several


class Scraping:
    def __init__(self, settings: Settings, recorder: Recorder, clock: Callable[[], float]) -> None:
        self.latest: dict[str, ServerSample] = {}  # by replica
        self._settings, self._recorder = settings, recorder
        target, ca_file = settings.target, settings.options.get("ca_file")
        urls = list(dict.fromkeys(settings.metrics_urls))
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
        """Returns a note if an address that the user named gave nothing."""
        gevent.killall(self._greenlets)
        silent = self._expected - len(self.latest)
        if silent and "metrics_url" in self._settings.options:
            return [f"--metrics-url: {silent} of {self._expected} gave no metrics. Check them."]
        return []

    def _scrape_on(self, scraper: MetricsScraper) -> None:
        every_s = _EVERY_S / max(1.0, self._recorder.info.server.time_scale)
        if window_s := self._settings.duration_s:
            every_s = min(every_s, window_s / _SAMPLES_IN_A_WINDOW)
        every_s = max(_AT_MOST_EVERY_S, every_s)
        while True:
            samples = scraper.poll()
            self._recorder.take_samples(samples)
            self.latest |= {sample.replica: sample for sample in samples}
            gevent.sleep(every_s)
