from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from locust_llm_core.errors import InputError
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.generator import RequestGenerator
from locust_llm_core.workload.profile import Profile
from locust_llm_core.workload.prompts import CANDIDATE_WORDS, Calibration, Filler, check_fits
from locust_llm_core.workload.timing.arrivals import Arrival

OVERHEAD = 11  # a template of 10 tokens, and the lead word
FILLER = Filler(CANDIDATE_WORDS, "run")
VARIED = {"distribution": "uniform", "min": 50, "max": 500}


def calibrated(**fields):
    workload = load_workload(Profile(name="test", **fields))
    overheads = {part.name: OVERHEAD for part in workload.parts}
    return workload, Calibration(list(CANDIDATE_WORDS), overheads)


def script_of(fields, **place):
    place = {"seed": 0, "run_key": "run", "cell": 0, "worker": 0, "workers": 1} | place
    return RequestGenerator(*calibrated(**fields), **place)


def first_turns(script, count):
    return [next(script.conversation()) for _ in range(count)]


def words(request):
    return tuple(request.body["messages"][-1]["content"].split())


@given(st.integers(0, 100_000))
def test_filler_has_exactly_the_words_asked_for(count):
    assert FILLER.unique(count).count(" ") == count


def test_a_prompt_and_its_template_add_up_to_the_length_drawn():
    for request in first_turns(script_of({"input_tokens": VARIED, "output_tokens": 5}), 200):
        assert len(words(request)) + 10 == request.asked_input_tokens


def test_the_seed_fixes_lengths_but_no_two_prompts_open_alike():
    fields = {"input_tokens": VARIED, "output_tokens": VARIED}
    runs = [first_turns(script_of(fields, seed=seed), 1000) for seed in (1, 1, 2)]
    lengths = [[(r.asked_input_tokens, r.max_tokens) for r in run] for run in runs]
    assert lengths[0] == lengths[1] != lengths[2]
    assert len({words(request)[:7] for run in runs for request in run}) == 3000
    assert abs(np.corrcoef(np.transpose(lengths[0]))[0, 1]) < 0.1


def test_workers_use_the_same_shared_prefixes_evenly_and_another_run_uses_others():
    fields = {"input_tokens": 80, "output_tokens": 5, "shared_prefix": {"tokens": 40, "count": 4}}

    def prefixes(**place):
        return Counter(words(r)[:41] for r in first_turns(script_of(fields, **place), 100))

    assert list(prefixes().values()) == [25] * 4
    assert prefixes(worker=1, workers=2, cell=3) == prefixes()
    assert not prefixes(run_key="other") & prefixes()


def test_a_mix_draws_its_parts_by_weight():
    mix = [{"profile": "classification", "weight": 3}, {"profile": "generation"}]
    parts = Counter(request.profile for request in first_turns(script_of({"mix": mix}), 200))
    assert parts == {"classification": 150, "generation": 50}


def test_think_time_is_even_between_its_bounds():
    fields = {"input_tokens": 30, "output_tokens": 5, "think_time": {"min": "500ms", "max": 2}}
    pauses = [request.think_s for request in first_turns(script_of(fields), 1000)]
    assert stats.kstest(pauses, stats.uniform(0.5, 1.5).cdf).statistic < 0.01


def test_a_traces_own_lengths_replace_the_draws():
    script = script_of({"input_tokens": VARIED, "output_tokens": VARIED})
    request = next(script.conversation(Arrival(0.0, 33, 7)))
    assert (request.asked_input_tokens, request.max_tokens) == (33, 7)


def test_workers_and_later_cells_repeat_no_row_until_the_dataset_is_used_up(tmp_path):
    (tmp_path / "rows.txt").write_text("\n".join(map(str, range(20))))
    fields = {"dataset": tmp_path / "rows.txt", "output_tokens": 5}
    workers = [script_of(fields, worker=worker, workers=2) for worker in range(2)]
    sent = first_turns(workers[0], 5) + first_turns(workers[1], 3)
    later = first_turns(script_of(fields, rows_used=max(w.rows_used for w in workers)), 12)
    assert [request.repeated for request in sent + later] == [False] * 18 + [True] * 2
    assert len({words(request) for request in sent + later[:10]}) == 18


def test_a_length_that_the_template_leaves_no_room_for_is_refused():
    check_fits(*calibrated(input_tokens=17, output_tokens=1))
    with pytest.raises(InputError, match="must be at least 17"):
        check_fits(*calibrated(input_tokens=16, output_tokens=1))


def test_an_open_lower_tail_is_lengthened_to_fit():
    lengths = {"distribution": "normal", "mean": 200, "stddev": 80}
    fields = {"input_tokens": lengths, "output_tokens": 1}
    check_fits(*calibrated(**fields))
    assert min(r.asked_input_tokens for r in first_turns(script_of(fields), 300)) == 17
