"""`locust-llm profile`: tools for whoever writes a profile."""

import argparse
import json
import shlex
from importlib import resources
from pathlib import Path

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.text_files import read_text
from locust_llm_core.workload.fields import Field
from locust_llm_core.workload.files.fitting import fit_profile
from locust_llm_core.workload.files.loading import (
    builtin_names,
    builtin_purposes,
    find_profile,
    load_workload,
)
from locust_llm_core.workload.files.logs.reading import read_log
from locust_llm_core.workload.files.yaml_file import LIMIT_BYTES
from locust_llm_core.workload.preview import preview
from locust_llm_core.workload.profile import parse_name, profile_schema

EXAMPLE = """\
locust-llm profile list
locust-llm profile show chat
locust-llm profile new mine
locust-llm profile check mine.yaml
locust-llm profile from requests.csv --out fitted.yaml
locust-llm profile schema > profile.schema.json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def add(name: str, purpose: str) -> argparse.ArgumentParser:
        return actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    add("list", "list the built-in profiles")
    add("show", "print a profile's YAML").add_argument("source", metavar="NAME")
    check = add("check", "validate a profile and preview its requests, with no server")
    check.add_argument("source", metavar="FILE", help="a file, or a built-in's name")
    add("new", "write a commented starter to NAME.yaml").add_argument("name", metavar="NAME")
    fit = add("from", "fit a profile to a CSV, JSONL or Parquet log of real requests")
    fit.add_argument("log", metavar="LOG", type=Path)
    fit.add_argument(
        "--column",
        metavar="MEANING=HEADING",
        action="append",
        default=[],
        help="say which column holds input_tokens, output_tokens, status or time, whose unit "
        "may be added, like time_ms=ts",
    )
    fit.add_argument("--out", metavar="FILE", type=Path, help="write it here, not to stdout")
    add("schema", "print the JSON Schema of a profile, for editors")


def main(arguments: argparse.Namespace) -> int:
    match arguments.action:
        case "list":
            for name, purpose in builtin_purposes().items():
                print(f"{name:<16}{purpose}")
        case "show":
            load_workload(arguments.source)
            print(read_text(find_profile(arguments.source), LIMIT_BYTES), end="")
        case "check":
            print(preview(load_workload(arguments.source)))
        case "new":
            path = Path(arguments.name)
            if path.suffix not in (".yaml", ".yml"):
                path = Path(f"{arguments.name}.yaml")
            name = _name(Path(arguments.name).name.removesuffix(path.suffix))
            starter = (
                resources.files("locust_llm_core.workload.files") / "starter.yaml"
            ).read_text("utf-8")
            _write(path, starter.replace("NAME", json.dumps(name, ensure_ascii=False)))
        case "from":
            name = _name(Path((arguments.out or arguments.log).name.removesuffix(".gz")).stem)
            log = read_log(arguments.log, _chosen_columns(arguments.column), _column_flag)
            fit = fit_profile(log, name, _column_flag)
            if arguments.out:
                _write(arguments.out, fit.yaml)
                for note in fit.notes:
                    print(f"Note: {note}")
            else:
                print(fit.yaml, end="")
        case "schema":
            print(json.dumps(profile_schema(builtin_names()), indent=2))
    return 0


def _chosen_columns(flags: list[str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for text in flags:
        meaning, _, heading = map(str.strip, text.partition("="))
        if not heading or meaning in chosen:
            raise InputError(
                f"{flag('column')}: {text!r:.80} is not MEANING=HEADING, or repeats a meaning. "
                "Write it like input_tokens=prefill, with input_tokens, output_tokens, time or "
                "status once each."
            )
        chosen[meaning] = heading
    return chosen


def _column_flag(meaning: str, heading: str) -> str:
    return f"{flag('column')} {shlex.quote(f'{meaning}={heading}')}"


def _name(stem: str) -> str:
    return parse_name(Field(stem, lambda _: "the file's name, which becomes the profile's"))


def _write(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} already exists. Remove it, or choose another name.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    print(f"Wrote {path}. Preview it with: locust-llm profile check {shlex.quote(str(path))}")
