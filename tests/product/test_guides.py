"""Every command and Python block in the README and the examples' guides runs as written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("examples/*/README.md"))]


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.parent.name)
def test_a_guide_runs(guide, tmp_path):
    if guide.parent != ROOT:
        left_over = shutil.ignore_patterns("runs", "*.csv")
        shutil.copytree(guide.parent, tmp_path, dirs_exist_ok=True, ignore=left_over)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    blocks = re.findall(r"```(console|python)\n(.*?)```", guide.read_text(), re.DOTALL)
    assert blocks
    for language, text in blocks:
        command = ["sh", "-ec", text] if language == "console" else [sys.executable, "-c", text]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | path, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{text}\n{done.stderr}"
