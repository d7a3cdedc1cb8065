import math

from hypothesis import given
from hypothesis import strategies as st

from locust_llm_core.model.prefix_cache import PrefixCache, block_hashes
from locust_llm_core.model.scheduler import Limits, Scheduler
from locust_llm_core.model.server import Job


def scheduler_with(requests, seqs=8, budget=100, kv=10_000, block=1):
    scheduler = Scheduler(Limits(seqs, budget, kv, block))
    scheduler.waiting.extend(requests)
    return scheduler


def test_a_long_prompt_is_computed_in_chunks_beside_the_decodes():
    short, long = Job(10, 9), Job(250, 1)
    scheduler = scheduler_with([short, long])
    steps = [scheduler.step() for _ in range(3)]
    assert [step.chunks for step in steps] == [[(0, 10), (0, 90)], [(90, 189)], [(189, 250)]]
    assert [step.decodes for step in steps] == [[], [11], [12]]
    assert [step.first_tokens for step in steps] == [[short], [], [long]]


def test_a_full_cache_preempts_the_newest_which_is_then_computed_again():
    old, new = Job(10, 8), Job(10, 8)
    scheduler = scheduler_with([old, new], kv=24)
    steps = [scheduler.step() for _ in range(9)]
    assert [step.preemptions for step in steps[:5]] == [0, 0, 0, 1, 0]
    assert steps[7].finished == [old]
    assert steps[8].chunks == [(0, 13)]


def test_an_aborted_request_gives_its_seat_and_cache_to_the_next():
    first, second, third = (Job(10, 50) for _ in range(3))
    scheduler = scheduler_with([first, second, third], seqs=1)
    scheduler.step()
    scheduler.abort(first)
    scheduler.abort(second)
    assert scheduler.step().admitted == [third]
    assert scheduler.kv_tokens == 10


def test_the_prefix_cache_serves_whole_blocks_and_drops_ends_before_openings():
    words = list(range(129))
    cache = PrefixCache(160)
    cache.hold(block_hashes(words))
    assert cache.find(block_hashes([*words[:70], *"another ending" * 9])) == (64, 64)
    cache.release(block_hashes(words), free_tokens=160)
    assert cache.find(block_hashes(words[:128])) == (96, 0)
    assert cache.find(block_hashes(words, salt="other")) == (0, 0)
    cache.taken_tokens += 96
    assert cache.find(block_hashes(words)) == (64, 0)


def test_requests_with_one_opening_hold_it_once_and_take_whole_blocks():
    jobs = [Job(300, 9, block_hashes([*range(200), *[name] * 100])) for name in "abc"]
    scheduler = Scheduler(Limits(8, 1000, 640, block_tokens=64))
    scheduler.waiting.extend(jobs)
    assert scheduler.step().chunks == [(0, 300), (192, 300), (192, 300)]
    assert scheduler.kv_tokens == 320 + 128 + 128
    while scheduler.running:
        scheduler.step()
    assert scheduler.kv_tokens == 0


@given(
    st.lists(st.tuples(st.integers(1, 60), st.integers(1, 40)), min_size=1, max_size=12),
    st.integers(1, 8),
    st.integers(1, 70),
    st.integers(128, 300),
    st.sampled_from([1, 16, 64]),
)
def test_every_request_ends_once_and_no_step_passes_a_limit(lengths, seqs, budget, kv, block):
    requests = [Job(*pair) for pair in lengths]
    scheduler = scheduler_with(requests, seqs, budget, kv, block)
    finished, generated = [], 0
    while scheduler.running or scheduler.waiting:
        step = scheduler.step()
        assert 0 < step.tokens <= budget
        assert len(step.decodes) + len(step.chunks) <= seqs
        if ahead := scheduler.repeats_of(step):
            scheduler.decode_ahead(ahead)
            generated += ahead * len(step.decodes)
        held = sum(math.ceil(request.held / block) * block for request in scheduler.running)
        assert scheduler.kv_tokens == held <= kv
        finished += step.finished
        generated += step.generated
    assert sorted(map(id, finished)) == sorted(map(id, requests))
    assert generated == sum(outputs for _, outputs in lengths)
