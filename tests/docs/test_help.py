import re
import shlex

import pytest
from processes import ROOT

from locust_llm.cli.main import COMMANDS, build_parser

ACTIONS = ("list", "show", "check", "new", "from", "schema")


@pytest.mark.parametrize("command", ["", *COMMANDS, *(f"profile {name}" for name in ACTIONS)])
def test_help_ends_with_examples_that_the_command_accepts(command, capsys):
    words = command.split()
    with pytest.raises(SystemExit):
        build_parser("".join(words[:1])).parse_args([*words, "--help"])
    examples = capsys.readouterr().out.partition("\nexample:\n")[2].splitlines()
    assert examples, f"give cli/{command}.py an EXAMPLE"
    for example in examples:
        program, *arguments = shlex.split(example.partition(" > ")[0])
        assert [program, *arguments[: len(words)]] == ["locust-llm", *words]
        build_parser(arguments[0]).parse_args(arguments)


def test_every_command_that_a_message_or_a_page_quotes_exists():
    patterns = ("core/**/*.py", "plugin/**/*.py", "reports/**/*.py", "docs/**/*.md", "README.md")
    text = "\n".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))
    assert set(re.findall(r"`locust-llm ([a-z]+)", text)) <= set(COMMANDS)
    assert set(re.findall(r"`(?:locust-llm )?profile ([a-z]+)", text)) <= set(ACTIONS)
