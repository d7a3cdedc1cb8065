"""Asks the server about itself before any load, and refuses what cannot work."""

import contextlib
from typing import Any

from locust_llm.client.exchange import safe_message
from locust_llm.client.frames import message_in
from locust_llm.client.target import Target
from locust_llm.server.http import HttpClient, Response, UnreachableError
from locust_llm_core.errors import InputError, did_you_mean
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.records import ServerRecord

_PATIENCE_S = 10
_MODELS_SHOWN = 20


class Discovery:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._http = HttpClient(target)
        self._model = ""
        self._tokenize_field: str | None = None

    def close(self) -> None:
        self._http.close()

    def describe_server(self) -> ServerRecord:
        model = self._choose_model(self._list_models())
        server = ServerRecord(host=self._target.host, model=model["id"])
        limits = [model.get("max_model_len"), _field(model.get("meta"), "n_ctx")]
        limits += [model.get("context_length"), model.get("context_window")]
        # vLLM reads `prompt`. llama.cpp reads `content`, and finds no tokens in the other.
        for field in ("prompt", "content"):
            answer = self._optional("/tokenize", {"model": server.model, field: "Text"})
            if _token_count(answer):
                self._tokenize_field = field
                limits.append(answer.get("max_model_len"))
                break
        self._model = server.model
        server.context_tokens = next((n for n in limits if type(n) is int and n > 0), None)
        about = self._optional("/version")
        if version := _field(about, "version"):
            server.version = safe_message(str(version), self._target.api_key)
        if _field(about, "simulated") is True:
            server.simulated = True
            if isinstance(scale := about.get("time_scale"), int | float) and scale > 0:
                server.time_scale = float(scale)
        return server

    def count_tokens(self, text: str) -> int | None:
        """Return the text's tokens, or None where the server has no /tokenize."""
        if not self._tokenize_field:
            return None
        body = {"model": self._model, self._tokenize_field: text}
        return _token_count(self._optional("/tokenize", body))

    def answers(self) -> bool:
        try:
            self._ask("/v1/models")
        except UnreachableError:
            return False
        return True

    def _list_models(self) -> list[dict[str, Any]]:
        response = self._ask("/v1/models")
        status, listed = response.status, _field(response.json, "data")
        if status == 401 or (status == 403 and not self._target.model):
            raise key_error(self._target, status)
        if status >= 300 and status not in (404, 405) and not self._target.model:
            said = safe_message(message_in(response.body), self._target.api_key)
            raise InputError(
                f"{self._target.host}/v1/models answered HTTP {status} ({said}). "
                f"Check {flag('host')} and that the server is ready, or name the model "
                f"with {flag('model')}."
            )
        entries = listed if isinstance(listed, list) else []
        return [entry for entry in entries if isinstance(_field(entry, "id"), str)]

    def _choose_model(self, models: list[dict[str, Any]]) -> dict[str, Any]:
        wanted, host = self._target.model, self._target.host
        by_name = {model["id"]: model for model in models}
        if wanted in by_name or (wanted and not models):
            return by_name.get(wanted, {"id": wanted})
        if not models:
            raise InputError(
                f"{host}/v1/models lists no model. Check {flag('host')}, or give {flag('model')}."
            )
        if not wanted and len(by_name) == 1:
            return models[0]
        names = [safe_message(name, self._target.api_key) for name in by_name]
        known = ", ".join(names[:_MODELS_SHOWN]) + (", ..." if len(names) > _MODELS_SHOWN else "")
        if not wanted:
            raise InputError(
                f"{host} serves several models: {known}. Choose one with {flag('model')}."
            )
        raise InputError(
            f"{flag('model')}: {host} does not serve {wanted!r}.{did_you_mean(wanted, names)} "
            f"It serves: {known}"
        )

    def _optional(self, path: str, body: dict[str, Any] | None = None) -> Any:
        with contextlib.suppress(UnreachableError):
            return self._ask(path, body).json
        return None

    def _ask(self, path: str, body: dict[str, Any] | None = None) -> Response:
        return self._http.ask(self._target.host + path, body, patience_s=_PATIENCE_S)


def key_error(target: Target, http_status: int) -> InputError:
    if not target.api_key_env:
        return InputError(
            f"{target.host} wants an API key (HTTP {http_status}), and a host typed into the page "
            "is never sent one. Start again with the key in OPENAI_API_KEY, and this host after -H."
        )
    problem = "refused the API key" if target.api_key else "wants an API key"
    return InputError(
        f"{target.host} {problem} (HTTP {http_status}). Put the key in {target.api_key_env}, "
        f"or name another variable with {flag('api_key_env')}."
    )


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _token_count(answer: Any) -> int | None:
    tokens, count = _field(answer, "tokens"), _field(answer, "count")
    return len(tokens) if isinstance(tokens, list) and tokens else count or None
