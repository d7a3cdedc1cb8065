"""A key in a file that something else keeps fresh."""

import contextlib
import os
import re
import stat
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.text_files import read_text

_LARGEST_BYTES = 100_000
_MORE_THAN_A_KEY = re.compile(r"""[{"']|(?i:(export )?[a-z_]*(key|token) ?[=:] ?[^=])""")


class KeyFile:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        if not os.path.exists(self.path):
            # The value is not shown, in case it is the key itself.
            raise InputError(
                f"{flag('api_key_file')} names a file that does not exist. Give the path of the "
                "file that holds the key, not the key."
            )
        self._version = self._version_now()
        self._key = self._read()

    @property
    def key(self) -> str:
        """The latest key. While the file is gone or half written, that is the one before."""
        with contextlib.suppress(OSError, InputError):
            if (version := self._version_now()) != self._version:
                self._key, self._version = self._read(), version
        return self._key

    def _version_now(self) -> tuple[int, ...]:
        facts = os.stat(self.path)
        if not stat.S_ISREG(facts.st_mode):  # a pipe can be read only once
            return ()
        return facts.st_ino, facts.st_size, facts.st_mtime_ns

    def _read(self) -> str:
        key = read_text(Path(self.path), _LARGEST_BYTES).strip()
        if not key:
            raise InputError(f"{flag('api_key_file')}: {self.path} is empty. Write the key to it.")
        if not re.fullmatch(r"[ -~]+", key) or _MORE_THAN_A_KEY.match(key):
            raise InputError(
                f"{flag('api_key_file')}: {self.path} holds more than a key. Leave only the key "
                "or token in it, as one line of ASCII text, with no name and no quotes."
            )
        return key
