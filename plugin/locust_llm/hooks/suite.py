"""Shares Locust's users between our user classes and the others of the same suite."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import gevent
from locust import User
from locust.dispatch import UsersDispatcher, _kl_generator
from locust.env import Environment

from locust_llm.hooks.user import LLMUser

Classes = Sequence[type[User]]
_STOP_OTHERS = "llm_stop_others"


def stop_others_when_told(environment: Environment) -> None:
    """Make a process that runs users obey `Suite.stop_others`."""
    runner = environment.runner
    assert runner

    def stop(**_: Any) -> None:
        classes, counts = runner.user_classes_by_name, runner.user_classes_count
        others = {name: n for name, n in counts.items() if not issubclass(classes[name], LLMUser)}
        gevent.spawn(runner.stop_users, others)  # which waits for up to --stop-timeout

    runner.register_message(_STOP_OTHERS, stop)


class Suite:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        # While a sweep sets our users, this many others run beside them. None shares by weight.
        self.others_kept: int | None = None
        if environment.dispatcher_class is UsersDispatcher:
            environment.dispatcher_class = type("Dispatcher", (_Dispatcher,), {"suite": self})

    def with_tasks(self, classes: Classes) -> list[type[User]]:
        """Leave out those whose tasks are all filtered out. Locust would run them, to fail."""
        environment, options = self._environment, self._environment.parsed_options
        filters = [getattr(options, name, None) for name in ("tags", "exclude_tags")]
        is_filtered = any([*filters, environment.tags, environment.exclude_tags])
        return [c for c in classes if c.tasks or not (is_filtered or issubclass(c, LLMUser))]

    @property
    def ours(self) -> list[type[LLMUser]]:
        return [c for c in self._classes if issubclass(c, LLMUser)]

    @property
    def others(self) -> list[type[User]]:
        return [c for c in self._classes if not issubclass(c, LLMUser)]

    @property
    def left_out(self) -> list[str]:
        return [c.__name__ for c in self._environment.user_classes if c not in self._classes]

    @property
    def _classes(self) -> list[type[User]]:
        return self.with_tasks(self._environment.user_classes)

    def keep_others(self, users: int) -> None:
        """Run this many of the other classes' users, or as many as their fixed counts allow."""
        self.others_kept = sum(map(bool, islice(_in_order(self.others), users)))

    def stop_others(self) -> None:
        assert self._environment.runner
        self._environment.runner.send_message(_STOP_OTHERS)

    def llm_share(self, users: int) -> int:
        """Return how many are ours once Locust runs this many users in all."""
        if not self.others:
            return users
        assert self._environment.runner
        dispatcher = self._environment.runner._users_dispatcher
        if isinstance(dispatcher, _Dispatcher) and dispatcher.follows_shape:
            names = dispatcher.expected(users)
        else:
            names = islice(self.order(), users)
        ours = {user_class.__name__ for user_class in self.ours}
        return sum(name in ours for name in names)

    def order(self) -> Iterator[str | None]:
        """Yield each user's class. Locust stops the newest first, so a sweep's come last."""
        if self.others_kept is None:
            return _in_order(self._classes)
        return chain(islice(_in_order(self.others), self.others_kept), _in_order(self.ours))


def _in_order(classes: Classes) -> Iterator[str | None]:
    """Yield classes as Locust starts them: fixed counts, then by weight, or else None for ever."""
    named = sorted((c.__name__, c.fixed_count, c.weight) for c in classes)
    fixed = [(name, count) for name, count, _ in named if count]
    yield from islice(_kl_generator(fixed), sum(count for _, count in fixed))
    yield from _kl_generator((name, weight) for name, count, weight in named if not count)


class _Dispatcher(UsersDispatcher):
    """Starts users in the suite's order, so that a number of users is always the same mix."""

    suite: Suite
    follows_shape = False  # a load shape has named the classes to add, which is left to Locust

    def new_dispatch(
        self, target_user_count: int, spawn_rate: float, user_classes: list[Any] | None = None
    ) -> None:
        self.follows_shape |= user_classes is not None
        classes = self.suite.with_tasks(user_classes or self._user_classes)
        super().new_dispatch(target_user_count, spawn_rate, classes)
        if not self.follows_shape:
            self._user_generator = islice(self._user_gen(), self._current_user_count, None)

    def expected(self, users: int) -> Iterator[str | None]:
        running = [name for _, name in self._active_users]
        return islice(chain(running, _in_order(self._user_classes)), users)

    def _user_gen(self) -> Iterator[str | None]:
        yield from super()._user_gen() if self.follows_shape else self.suite.order()
