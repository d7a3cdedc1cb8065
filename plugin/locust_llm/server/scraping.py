"""Samples each replica's own metrics for as long as a run lasts."""

from collections.abc import Callable, Sequence

import gevent

from locust_llm.access.secrets import SECRETS
from locust_llm.access.urls import replica_names
from locust_llm.client.target import Target
from locust_llm.server.http import HttpClient, UnreachableError
from locust_llm.server.metrics import kind_of_page, parse_page
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.server_samples import ServerSample
from locust_llm_core.server_kinds import UNKNOWN

_TIMEOUT_S = 3.0
_REDIRECTS = 3
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)


class MetricsPage:
    """One replica's page. If its first answer has no metrics that we know, it is left alone."""

    def __init__(self, replica: str, url: str, http: HttpClient) -> None:
        self.replica, self._url, self._http = replica, url, http
        self.kind = UNKNOWN
        self.missing = False

    def fetch(self) -> str:
        """Return its text, or nothing if it does not answer within 3 s."""
        try:
            response = self._http.ask(self._url, patience_s=_TIMEOUT_S, redirects=_REDIRECTS)
        except UnreachableError:
            return ""
        text = response.body.decode(errors="replace") if response.status == 200 else ""
        if self.kind is UNKNOWN:
            self.kind = kind_of_page(text)
            self.missing = self.kind is UNKNOWN and response.status not in _PASSING_FAULTS
        return text

    def sample(self, clock: Callable[[], float]) -> ServerSample | None:
        if self.missing:
            return None
        began = clock()
        text = self.fetch()
        took_s = clock() - began
        if not (columns := parse_page(text, self.kind)):
            return None
        at = round(began + took_s / 2, 4)
        return ServerSample(at=at, replica=self.replica, scrape_s=round(took_s, 4), **columns)


def metrics_pages(
    named: Sequence[str] | None, targets: Sequence[Target], http: HttpClient
) -> list[MetricsPage]:
    """Return the pages that were named, or else each host's own."""
    if named is None:
        return [MetricsPage(each.replica, each.url("/metrics"), http) for each in targets]
    return [
        MetricsPage(replica, SECRETS.whole_url(url), http)
        for replica, url in zip(replica_names(named), named, strict=True)
    ]


def poll(pages: Sequence[MetricsPage], clock: Callable[[], float]) -> list[ServerSample]:
    """Return a sample from each replica that answers."""
    scrapes = [gevent.spawn(page.sample, clock) for page in pages]
    gevent.joinall(scrapes)
    return [scrape.value for scrape in scrapes if scrape.value]


class Scraping:
    def __init__(
        self,
        named: Sequence[str] | None,
        targets: Sequence[Target],
        profile_headers: dict[str, str],
        every_s: float,
        record: Callable[[list[ServerSample]], None],
        clock: Callable[[], float],
    ) -> None:
        self.latest: dict[str, ServerSample] = {}  # by replica
        self._named = named is not None
        self._http = HttpClient(targets, profile_headers)
        self._pages = metrics_pages(named, targets, self._http)
        self._greenlet = gevent.spawn(self._scrape_on, every_s, record, clock)

    def close(self) -> list[str]:
        """Stop, and return a note if a page that was named, or only some hosts, gave nothing."""
        self._greenlet.kill()
        self._http.close()
        silent = [page.replica for page in self._pages if page.replica not in self.latest]
        if not silent or not (self._named or self.latest):
            return []
        return [
            f"{flag('metrics_url')}: {len(silent)} of {len(self._pages)} gave no metrics that "
            f"locust-llm knows. Check {', '.join(silent)}."
        ]

    def _scrape_on(
        self,
        every_s: float,
        record: Callable[[list[ServerSample]], None],
        clock: Callable[[], float],
    ) -> None:
        while True:
            samples = poll(self._pages, clock)
            record(samples)
            self.latest |= {sample.replica: sample for sample in samples}
            gevent.sleep(every_s)
