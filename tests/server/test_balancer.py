from collections import Counter

from locust_llm.client.balancer import Balancer


def test_one_user_takes_the_replicas_in_turn():
    balancer, chosen = Balancer("abc"), []
    for _ in range(6):
        chosen.append(balancer.begin())
        balancer.end(chosen[-1], failed=False)
    assert "".join(chosen) == "abcabc"


def test_users_stay_evenly_spread_when_one_replica_is_faster():
    balancer = Balancer("ab")
    assert Counter(balancer.begin() for _ in range(8)) == {"a": 4, "b": 4}
    for _ in range(20):
        balancer.end("b", failed=False)
        assert balancer.begin() == "b"


def test_a_replica_that_fails_at_once_gets_only_its_turn():
    balancer, chosen = Balancer("abcd"), Counter()
    for _ in range(100):
        chosen[replica := balancer.begin()] += 1
        if replica == "a":
            balancer.end("a", failed=True)
    assert chosen == dict.fromkeys("abcd", 25)
