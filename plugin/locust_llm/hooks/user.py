"""The Locust user that people subclass, and the reply that its tasks get."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar, Self

import gevent
from locust import User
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

_LOCUSTS_SIGNALS = (InterruptTaskSet, RescheduleTask, StopTest, StopUser)


class Reply:
    """What the server answered. It is recorded when its `with` block ends."""

    def __init__(self, load: CellLoad, exchange: Exchange) -> None:
        self.text: str = exchange.reply.text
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
    """Plays `profile`, runs its own tasks, or both: a profile counts as one more task."""

    abstract = True
    profile: ClassVar[str | Path | Profile | None] = None

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        if environment not in WORKERS:
            raise RuntimeError("An LLMUser runs under the `locust` command or `locust-llm`.")
        self.__worker = WORKERS[environment]
        self.__replica = ""  # of its own tasks' last request
        self.__failures = 0
        self.__due_at = 0.0
        self.__waits = type(self).wait_time is not User.wait_time
        if described(type(self)).plays_profile:
            self.tasks = [*self.tasks, LLMUser.__play_profile]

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
        exchange = load.send(request, None, self.__pause_s(load), replica)
        self.__replica = exchange.replica
        self.__failures = self.__failures + 1 if exchange.reply.failure else 0
        return Reply(load, exchange)

    def __play_profile(self) -> None:
        load = self.__take_turn()
        # Time in Locust's own wait_time, or in other tasks, is not the generator's lag.
        back_to_back = self.__due_at and not self.__waits and len(self.tasks) == 1
        due_at = self.__due_at if back_to_back else max(self.__due_at, clock.now())
        conversation = load.generators[type(self).__name__].conversation()
        next_due_at = converse(conversation, due_at, self.__worker.load, self.__pause_s(load))
        self.__failures = 0 if next_due_at else self.__failures + 1
        self.__due_at = next_due_at or 0.0

    def __take_turn(self) -> CellLoad:
        if self.__failures:
            back_off(self.__failures)
        if self not in self.__worker.users:
            self.__worker.load().stagger.wait_for_turn()
            self.__worker.admit(self, self.greenlet)
        return self.__worker.load()

    def __pause_s(self, load: CellLoad) -> float:
        return self.wait_time() if self.__waits and load.stagger.needs_pilot else 0.0


class ProfileUser(LLMUser):
    """Plays whichever profile the sweep has come to."""


def described(user_class: type[LLMUser]) -> UserClass:
    return UserClass(user_class.__name__, user_class.profile, bool(user_class.tasks))
