"""The secrets that this process was given.

They are taken out of the options as those arrive. So what is saved, shown or sent to a worker
holds only their names, and each process looks the values up here.
"""

import json
import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from locust_llm.access import urls
from locust_llm.access.hiding import HIDDEN, parts_of, pattern_of
from locust_llm.access.key_file import KeyFile
from locust_llm_core.errors import InputError

KEY_FILE = "key file"
_HANDED_DOWN = "LOCUST_LLM_SECRETS"  # the variable in which our own child processes get them
_KEYS_REMEMBERED = 16  # of those that a key file has held


class Secrets:
    def __init__(self) -> None:
        self.headers: dict[str, str] = {}  # by name, in lower case
        self._urls: dict[str, str] = {}  # by how each is shown
        self._key_file: KeyFile | None = None
        self._keys: list[str] = []
        self._others: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def keep_header(self, name: str, value: str) -> None:
        self.headers[name.lower()] = value
        self.hide_from_now_on([value])

    def keep_url(self, url: str) -> str:
        """Keep any secret in its query, and return the URL as it may be shown."""
        if values := urls.secrets_in_query(url):
            self._urls[urls.shown(url)] = url
            self.hide_from_now_on([*values, *map(unquote, values)])
        return urls.shown(url)

    def keep_key_file(self, path: str) -> None:
        if not self._key_file or self._key_file.path != os.path.abspath(path):
            self._key_file = KeyFile(path)

    def hide_from_now_on(self, values: Iterable[str]) -> None:
        self._others.update(part for value in values for part in parts_of(value))
        self._pattern = None

    @property
    def names(self) -> list[str]:
        """What this process has values for: headers, URLs as shown, and KEY_FILE."""
        names = [*self.headers, *self._urls]
        if self._key_file:
            names.append(KEY_FILE)
        return names

    @property
    def values(self) -> list[str]:
        return [*self._others, *(part for key in self._keys for part in parts_of(key))]

    def whole_url(self, shown: str) -> str:
        return self._urls.get(shown, shown)

    def key_in_variable(self, name: str) -> str:
        key = os.environ.get(name, "").strip()
        if not re.fullmatch(r"[ -~]*", key):
            raise InputError(
                f"The key in {name} has characters that a header cannot carry. Set it again."
            )
        return self._remembered(key)

    def key_in_file(self) -> str:
        return self._remembered(self._key_file.key) if self._key_file else ""

    def _remembered(self, key: str) -> str:
        if key and key not in self._keys:
            self._keys, self._pattern = [key, *self._keys][:_KEYS_REMEMBERED], None
        return key

    def hide(self, text: str) -> str:
        if self._pattern is None:
            self._pattern = pattern_of(self.values)
        return self._pattern.sub(HIDDEN, text)

    def for_child(self) -> dict[str, str]:
        """Return the environment for a worker that we start on this machine."""
        key_file = self._key_file.path if self._key_file else None
        handed = [self.headers, list(self._urls.values()), key_file]
        return dict(os.environ) | {_HANDED_DOWN: json.dumps(handed)}

    def take_from_parent(self) -> None:
        if handed := os.environ.pop(_HANDED_DOWN, None):
            headers, whole_urls, key_file = json.loads(handed)
            for name, value in headers.items():
                self.keep_header(name, value)
            for url in whole_urls:
                self.keep_url(url)
            if key_file:
                self.keep_key_file(key_file)


SECRETS = Secrets()
