"""The script that times the benchmark models, with a tool that only pretends to."""

import subprocess
import sys
from pathlib import Path
from xml.dom import minidom

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "steps.py"
TOOL = """#!/bin/sh
for last; do :; done
printf 'device,model,batch,context,us,floor_us\\nA <GPU>,m,1,1,%s,400\\n' "$STEP_US" >"$last"
"""


def steps(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True, check=True).stdout


def test_a_later_run_replaces_only_its_own_rows_and_the_picture_has_all(tmp_path, monkeypatch):
    tool, results, picture = tmp_path / "tool", tmp_path / "steps.csv", tmp_path / "steps.svg"
    tool.write_text(TOOL)
    tool.chmod(0o755)
    monkeypatch.setenv("STEP_US", "1000")
    steps("measure", results, "--tool", tool)
    monkeypatch.setenv("STEP_US", "500")
    steps("measure", results, "--tool", tool, "--only", "llama-3.2-1b", "--weights", "bf16_packed")
    table = steps("show", results, "--svg", picture)
    assert "| Llama-3.2-1B | bf16 | 1000 (1365) | 1000 (1456) | 1000 (2195) | 1000 (2690) | 400 |" in table
    assert "| Llama-3.2-1B | bf16_packed | 500 (1365) |" in table and table.count("500 (") == 4
    labels = [text.firstChild.data for text in minidom.parse(str(picture)).getElementsByTagName("text")]
    assert labels[0].endswith("on A <GPU>") and (labels.count("2,000"), labels.count("floor 2,500")) == (1, 11)
