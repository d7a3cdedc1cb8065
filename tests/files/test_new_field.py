"""One declaration makes a profile field, and profiles that do not use it are saved as before."""

import json
import shutil

from processes import ROOT, run

from locust_llm_core.workload.files.loading import load_workload

LAST_PLAIN = "    rows: list[DatasetRow] = []\n"
DECLARATION = '    crates: Annotated[int, ProfileField("How many.", forms.count(9))] = 1\n'
PROGRAM = """
import json
from locust_llm_core.workload.files.loading import load_workload
from locust_llm_core.workload.profile import Profile, profile_schema

used = load_workload(Profile(name="a", input_tokens=50, output_tokens=5, crates="3"))
described = profile_schema([])["properties"]["crates"]["description"]
print(json.dumps([used.describe()["crates"], described, load_workload("chat").describe()]))
try:
    Profile(name="a", input_tokens=50, output_tokens=5, crates=10)
except ValueError as error:
    raise SystemExit(error)
"""


def test_one_declaration_is_read_checked_saved_and_put_in_the_schema(tmp_path):
    core = shutil.copytree(ROOT / "core/locust_llm_core", tmp_path / "locust_llm_core")
    shutil.copytree(ROOT / "profiles", core / "profiles")
    source = core / "workload/workload.py"
    source.write_text(source.read_text().replace(LAST_PLAIN, LAST_PLAIN + DECLARATION))
    done = run("python", "-c", PROGRAM, env={"PYTHONPATH": str(tmp_path)})
    assert json.loads(done.stdout) == [3, "How many.", load_workload("chat").describe()]
    assert "Profile: crates: 10 is out of range" in done.stderr
