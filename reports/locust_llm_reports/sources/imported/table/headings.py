"""What a column holds, going by its heading.

A heading counts only if every word of it is understood, so that `tokens/s per chip` or
`std_ttft_ms` is never taken for the plain figure.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from locust_llm_core.tables import column_key

MS_IN = {"s": 1e3, "ms": 1.0, "us": 1e-3}

IGNORE = "ignore"  # these two are named only by --column
SPEED_PER_USER = "tokens_per_s_per_user"
SHARE_OF = {"failed": "failed_share", "completed": "success_share"}

_NAMES = {
    "users": "users concurrency maxconcurrency concurrentusers numusers usercount clients "
    "concurrentrequests concurrencylevel numconcurrentrequests parallelrequests vus virtualusers "
    "numberofusers concurrentclients numclients",
    "rate": "rate requestrate arrivalrate offeredrate offeredload offeredrps offeredqps "
    "targetrate targetrps targetqps requestedrate requestrateqps requestratereqs offeredrequestss",
    "label": "label",
    "model": "model modelid modelname",
    "profile": "profile workload scenario",
    "status": "status result outcome verdict",
    "simulated": "simulated",
    "predicted": "predicted",
    "input_tokens": "inputtokens prompttokens contextlength contextlen context contexttokens isl "
    "inputlength inputlen promptlength promptlen contextsize inputsequencelength "
    "contextlengthtokens",
    "output_tokens": "outputtokens completiontokens outputlength outputlen osl "
    "outputsequencelength",
    "all_input_tokens": "totalinputtokens",
    "all_output_tokens": "totaloutputtokens totalgeneratedtokens",
    "requests": "requests totalrequests numrequests numprompts requestcount",
    "completed": "completed succeeded successful successes successfulrequests completedrequests",
    "failed": "failed failures errors failedrequests errorcount failurecount numerrors",
    "failed_share": "failedshare errorrate failurerate errorratepct errorpct",
    "success_share": "successshare successrate successratepct successpct",
    "mean_in_flight": "meaninflight",
}
# These give way to a column of the names above.
_FURTHER_NAMES = {
    "users": "conc concurrent maxconc maximumconcurrency maxrequestconcurrency numconcurrent "
    "maximumrequestconcurrency numberofconcurrency concurrentstreams concurrentsessions nusers",
    "rate": "ratereqs raterps rateqps requestraterps trafficrequestrate targetratereqs "
    "offeredratereqs arrivalratereqs offeredreqs",
    "arrivals": "arrivals arrival arrivalprocess arrivalpattern arrivaldistribution ratetype",
    "burstiness": "burstiness burstinessfactor",
    "input_tokens": "input inputlengthtokens promptlengthtokens inputtoks intokens inlen "
    "numinputtokens inputtokensperrequest inputtokenlength",
    "output_tokens": "output outputlengthtokens outputtoks outtokens outlen numoutputtokens "
    "outputtokensperrequest outputtokenlength",
    "requests": "prompts reqs nrequests numberofrequests totalreqs requestssent",
    "completed": "success numsuccess numsuccessful numcompleted successcount successrequests "
    "succeedrequests completedreq completedreqs requestscompleted okrequests",
    "failed": "fail fails failure error err errs errored numfailed numfailure numfailures "
    "nfailed nerrors failcount failedcount failedreqs requestsfailed erroredrequests "
    "errorrequests totalerrors totalfailures",
    "failed_share": "failrate failedrate errrate errorratio failureratio failratio",
    "success_share": "successratio completionrate",
    "failed_per_s": "failuress errorss failurespers errorspers failurespersec errorspersec",
    "mean_in_flight": "meanconcurrency avgconcurrency averageconcurrency",
}
_BY_KEY, _BY_FURTHER_KEY = (
    {key: figure for figure, keys in names.items() for key in keys.split()}
    for names in (_NAMES, _FURTHER_NAMES)
)
_PERCENT = re.compile(r"(?i)%|pct|percent(age)?(?!ile)")
_PHRASES = {
    r"(time to )?(first|1st) token": "ttft",
    r"time per (output )?token": "tpot",
    r"inter token": "itl",
    r"lat": "latency",
    r"end to end|e2 ?el?": "e2e",
    r"response time|request (latency|duration)": "latency",
    r"(?<!p)(50|90|95|99) ?(th|%)( percentile)?": r"p\1",
    r"average|avg": "mean",
    r"median|med": "p50",
    r"msecs?|millis(econds?)?": "ms",
    r"[µμ]s|usecs?|microseconds?": "us",
    r"secs?|seconds?": "s",
    r"toks?|tks?|tkns?|tokens": "token",
    r"(ms|s) (/|per) token": r"\1 each",
    r"reqs?|requests|quer(y|ies)": "request",
    r"(/|per) s|(?<=token )s|(?<=request )s": "throughput",
    r"(/|per) min(ute)?": "throughput minute",
    r"tput|thpt|speed": "throughput",
    r"tps|t throughput": "token throughput",
    r"tpm": "token throughput minute",
    r"rps|qps": "request throughput",
    r"rpm|qpm": "request throughput minute",
    r"prompt|prefill": "input",
    r"gen|generation|generated|decode|completion|out": "output",
    r"mean throughput|aggregated?|agg|overall|system|achieved|actual": "throughput",
}
_STATISTICS = {"mean", "p50", "p90", "p95", "p99"}
# The first that is named wins. A bare `tokens/s` or `throughput` is settled once the rest is known.
_THROUGHPUTS = {
    "request": "requests_per_s",
    "input": "input_tokens_per_s",
    "output": "output_tokens_per_s",
    "total": "total_tokens_per_s",
    "token": "tokens_per_s",
    "throughput": "throughput",
}


@dataclass(frozen=True)
class Meaning:
    figure: str
    scale: float | None = 1.0  # to the figure's own unit; None for a latency that names no unit
    gives_way: bool = False  # to another column with this figure

    @property
    def is_throughput(self) -> bool:
        return self.figure in (*_THROUGHPUTS.values(), SPEED_PER_USER)


def says_percent(text: str) -> bool:
    return bool(_PERCENT.search(text))


def meaning_of(heading: str) -> Meaning | None:
    if len(heading) > 100:
        return None
    key = re.sub("^(avg|mean|average)(?=input|output|prompt)", "", column_key(heading))
    if says_percent(heading):
        counted = column_key(_PERCENT.sub("", heading))
        figure = (_BY_KEY | _BY_FURTHER_KEY).get(counted, "")
        if figure in SHARE_OF or figure in SHARE_OF.values():
            return Meaning(SHARE_OF.get(figure, figure), gives_way=key not in _BY_KEY)
    named = _BY_KEY.get(key) or _BY_FURTHER_KEY.get(key)
    if named and ("/" not in heading or named in ("rate", "failed_per_s")):
        return Meaning(named, gives_way=key not in _BY_KEY)
    return _by_words(heading)


def words_of(heading: str) -> list[str]:
    """Return the words in lower case, with each / and % as a word."""
    text = re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", heading).lower()
    return re.findall(r"[^\W_]+|[/%]", text)


def _by_words(heading: str) -> Meaning | None:
    # The spread in `mean ± SD` is left out of the cells too.
    text = " ".join(words_of(re.sub(r"±[^)]*", "", heading)))
    for phrase, word in _PHRASES.items():
        text = re.sub(rf"(?<!\S)(?:{phrase})(?!\S)", word, text)
    words = set(text.split())
    return _throughput(words - {"mean"}) if "throughput" in words else _latency(words - {"in"})


def _throughput(words: set[str]) -> Meaning | None:
    if words - {*_THROUGHPUTS, "minute"} or {"request", "token"} <= words:
        return None
    figure = next(figure for word, figure in _THROUGHPUTS.items() if word in words)
    if {"input", "output"} <= words:
        figure = "total_tokens_per_s"
    return Meaning(figure, 1 / 60 if "minute" in words else 1.0)


def _latency(words: set[str]) -> Meaning | None:
    metrics = words & {"ttft", "tpot", "itl", "e2e"}
    if not metrics and "latency" in words:
        metrics = {"tpot" if "each" in words else "e2e"}
    statistics, units = words & _STATISTICS or {"mean"}, words & MS_IN.keys()
    if len(metrics) != 1 or len(statistics) > 1 or len(units) > 1:
        return None
    if words - metrics - statistics - units - {"latency", "each"}:
        return None
    return Meaning(f"{metrics.pop()}_{statistics.pop()}_ms", MS_IN[units.pop()] if units else None)


def names_load_and_throughput(meanings: Mapping[int, Meaning]) -> bool:
    """Tell whether both are named. With no other load, `qps` beside tokens/s is the load."""
    figures = {meaning.figure for meaning in meanings.values()}
    throughputs = {meaning.figure for meaning in meanings.values() if meaning.is_throughput}
    if figures & {"users", "rate"}:
        return bool(throughputs)
    return "requests_per_s" in throughputs and len(throughputs) > 1
