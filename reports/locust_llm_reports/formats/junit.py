"""The gates as JUnit XML, which CI systems show as tests."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.text import one_line
from locust_llm_reports.content.gates import Gate

_ELEMENTS = {"failed": "failure", "error": "error", "incomplete": "skipped"}
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def write_junit(path: Path, gates: Sequence[Gate]) -> None:
    results = Counter(gate.result for gate in gates)
    counts = {
        "tests": str(len(gates)),
        "failures": str(results["failed"]),
        "errors": str(results["error"]),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(
        root, "testsuite", counts, name="locust-llm", skipped=str(results["incomplete"])
    )
    for gate in gates:
        name, kind = _text(f"{gate.gate}: {gate.subject}"), f"locust-llm.{gate.gate}"
        case = ElementTree.SubElement(suite, "testcase", name=name, classname=kind, time="0")
        if element := _ELEMENTS.get(gate.result):
            said = ElementTree.SubElement(case, element, message=_text(gate.message))
        else:
            said = ElementTree.SubElement(case, "system-out")
        said.text = "\n".join(map(_text, [gate.message, *gate.details]))
    ElementTree.indent(root)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        ElementTree.ElementTree(root).write(path, "utf-8", xml_declaration=True)
    except OSError as error:
        raise InputError(
            f"{flag('junit')}: cannot write {path}: {error.strerror}. Name another file."
        ) from None


def _text(text: str) -> str:
    return _NOT_XML.sub("?", one_line(text))
