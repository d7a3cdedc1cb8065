"""The Locust user that people subclass, and the reply that its tasks get."""

import contextlib
import copy
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar, Self

import gevent
from gevent.pool import Group
from locust import FastHttpUser, HttpUser, User, tag
from locust.env import Environment
from locust.exception import InterruptTaskSet, RescheduleTask, StopTest, StopUser

from locust_llm.client import clock
from locust_llm.client.exchange import Exchange, safe_message
from locust_llm.master.plan import UserClass
from locust_llm.worker.cell_load import CellLoad, back_off, converse
from locust_llm.worker.worker import WORKERS
from locust_llm_core.runfolder.measurement import Measurement
from locust_llm_core.workload.profile import Profile
from locust_llm_core.workload.request import Endpoint, Request

_TAG = "llm"
_LOCUSTS_SIGNALS = (InterruptTaskSet, RescheduleTask, StopTest, StopUser)


class Reply:
    """What the server answered. It is recorded when its `with` block ends."""

    def __init__(self, load: CellLoad, exchange: Exchange) -> None:
        self.text: str = exchange.reply.text
        self.tool_calls: list[dict[str, Any]] = exchange.reply.tool_calls
        self.measurement: Measurement = load.measure(exchange)
        self._load, self._exchange = load, exchange
        self._entered = self._recorded = False
        gevent.get_hub().loop.run_callback(self._record_unless_entered)

    def failure(self, message: str) -> None:
        """Mark the request `rejected`. One that had failed already keeps its own status."""
        if self._recorded or not self._entered:
            raise RuntimeError("Call reply.failure() inside `with self.chat(...) as reply:`.")
        if self.measurement.status == "ok":
            self.measurement.status = "rejected"
            self.measurement.error = safe_message(str(message))

    def __enter__(self) -> Self:
        self._entered = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, Exception) and not isinstance(error, _LOCUSTS_SIGNALS):
            if not self._recorded:
                self.failure(f"{type(error).__name__}: {error}")
            vars(error)["recorded_as_rejected"] = True
        self._record()

    def _record_unless_entered(self) -> None:
        if not self._entered:
            gevent.spawn(self._record)  # listeners may block, which the hub must not

    def _record(self) -> None:
        if not self._recorded:
            self._recorded = True
            self._load.record(self._exchange, self.measurement)


class LLMUser(User):
    """Plays `profile`, runs its own tasks, or both. A profile is a task; all have the tag `llm`."""

    abstract = True
    profile: ClassVar[str | Path | Profile | None] = None
    _has_profile_task: ClassVar[bool] = False  # before any is filtered out

    def __init_subclass__(cls, **arguments: Any) -> None:
        """Make the profile a task of the class, where Locust's tags and task picker see it."""
        super().__init_subclass__(**arguments)
        inherited: list[Any] = list(filter(_is_profile_task, cls.tasks))
        cls.tasks = [task for task in cls.tasks if task not in inherited]
        cls._has_profile_task = cls.profile is not None or not cls.tasks
        if not issubclass(cls, HttpUser | FastHttpUser):  # whose tasks may be for the site alone
            own_tasks: list[Any] = cls.tasks
            for task in own_tasks:
                with contextlib.suppress(AttributeError):  # a bound method can carry no tag
                    tag(_TAG)(task)
        if cls._has_profile_task:
            tags = [name for task in inherited for name in task.locust_tag_set]
            cls.tasks.append(tag(_TAG, *tags)(cls.__new_profile_task()))

    @staticmethod
    def __new_profile_task() -> Callable[..., None]:
        """Return a new function each time, since @tag on a class marks its functions."""

        def play_profile(user: LLMUser) -> None:
            user.__play_profile()

        vars(play_profile)["plays_profile"] = True
        return play_profile

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        if environment not in WORKERS:
            raise RuntimeError("An LLMUser runs under the `locust` command or `locust-llm`.")
        self.__worker = WORKERS[environment]
        self.__replica = ""  # of its own tasks' last request
        self.__failures = 0
        self.__due_at = 0.0
        if self.profile is not None and not self._has_profile_task:  # it was set later
            self.tasks = [*self.tasks, self.__new_profile_task()]

    def start(self, group: Group) -> Any:
        greenlet = super().start(group)
        self.__worker.count_in(self, greenlet)
        return greenlet

    @property
    def __waits(self) -> bool:
        return getattr(self.wait_time, "__func__", None) is not User.wait_time

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        max_tokens: int | None = None,
        name: str | None = None,
        **body_fields: Any,
    ) -> Reply:
        """Stream a chat completion. `name` is its profile in the reports; default: the class's."""
        body = {"messages": [dict(message) for message in messages], **body_fields}
        return self.__ask("chat", body, max_tokens, name)

    def complete(
        self,
        prompt: str,
        *,
        max_tokens: int | None = None,
        name: str | None = None,
        **body_fields: Any,
    ) -> Reply:
        """Stream a plain completion, as `chat` does."""
        return self.__ask("completions", {"prompt": prompt, **body_fields}, max_tokens, name)

    def __ask(
        self, endpoint: Endpoint, body: dict[str, Any], max_tokens: int | None, name: str | None
    ) -> Reply:
        request = Request(
            profile=name or type(self).__name__,
            endpoint=endpoint,
            ignore_eos=bool(body.pop("ignore_eos", False)),
            body=body,
            max_tokens=max_tokens,
            needs_text=True,
        )
        load = self.__take_turn()
        is_later_turn = any(each.get("role") == "assistant" for each in body.get("messages", ()))
        replica = self.__replica if is_later_turn else ""
        replica = load.setup.class_hosts.get(type(self).__name__, replica)
        exchange = load.send(request, None, self.__pause_s(load), replica)
        self.__replica = exchange.replica
        self.__failures = self.__failures + 1 if exchange.reply.failure else 0
        return Reply(load, exchange)

    def __play_profile(self) -> None:
        load = self.__take_turn()
        # Time in Locust's own wait_time, or in other tasks, is not the generator's lag.
        back_to_back = self.__due_at and not self.__waits and len(self.tasks) == 1
        due_at = self.__due_at if back_to_back else max(self.__due_at, clock.now())
        conversation = load.next_conversation(type(self).__name__)
        host = load.setup.class_hosts.get(type(self).__name__, "")
        next_due_at = converse(conversation, due_at, self.__worker.load, self.__pause_s(load), host)
        self.__failures = 0 if next_due_at else self.__failures + 1
        self.__due_at = next_due_at or 0.0

    def __take_turn(self) -> CellLoad:
        if self.__failures:
            back_off(self.__failures)
        if self not in self.__worker.users:
            self.__worker.load().stagger.wait_for_turn()
            self.__worker.admit(self, self.greenlet)
            # constant_pacing would count the wait for a turn, and bring all users back in step.
            self._cp_last_run, self._cp_last_wait_time = time.perf_counter(), 0
        return self.__worker.load()

    def __pause_s(self, load: CellLoad) -> float:
        # A copy is asked, since constant_pacing remembers its last answer.
        return copy.copy(self).wait_time() if self.__waits and load.stagger.needs_pilot else 0.0


def _is_profile_task(task: object) -> bool:
    return hasattr(task, "plays_profile")


class ProfileUser(LLMUser):
    """Plays whichever profile the sweep has come to."""


def described(user_class: type[LLMUser]) -> UserClass:
    kinds = set(map(_is_profile_task, user_class.tasks))
    is_filtered_out = user_class._has_profile_task and True not in kinds
    profile = None if is_filtered_out else user_class.profile
    return UserClass(user_class.__name__, profile, has_tasks=False in kinds)
