"""One variant of a launched server, however its run ended."""

from pathlib import Path

import msgspec

from locust_llm_core.runfolder.records import RUN_FILE, read_run_info


class Tried(msgspec.Struct, frozen=True):
    name: str
    command: str
    folder: str
    failure: str = ""  # why it has no cells, or not all of them
    predicted: str = ""  # what a twin expected of it
    stopped: bool = False  # the user stopped the run during its turn, or before

    def has_cells(self) -> bool:
        folder = Path(self.folder)
        return (folder / RUN_FILE).exists() and bool(read_run_info(folder).finished_cells)
