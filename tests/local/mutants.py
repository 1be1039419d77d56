"""Breaks the guards of tests/mutants.toml one at a time, and fails unless `cargo test --lib` notices each.

It works on a copy of the project, so an interrupted run leaves no mutant behind. Arguments pick the guards whose
description holds those words.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

PROJECT = Path(__file__).parents[2]
MUTANTS = tomllib.loads((PROJECT / "tests/mutants.toml").read_text())["mutant"]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")).resolve()
# A profile of its own gives the crate's artefacts other names. Cargo could otherwise take a mutant's for the real ones.
CARGO = ["cargo", "test", "--lib", "--locked", "--offline", "--config", "profile.dev.package.lbsync.debug=false"]


def cargo(copy, *arguments):
    variables = os.environ | {"CARGO_TARGET_DIR": str(TARGET), "INSTA_UPDATE": "no", "RUST_BACKTRACE": "0"}
    return subprocess.run([*CARGO, *arguments], cwd=copy, env=variables, capture_output=True, text=True)


def failing_test(copy):
    """The name of a test that fails, or None. The golden plans take a second, so they are tried first."""
    built = cargo(copy, "--no-run")
    if built.returncode:
        sys.exit(f"it does not compile:\n{built.stderr}")
    for selection in (["golden"], ["--", "--skip", "golden"]):
        done = cargo(copy, *selection)
        if done.returncode:
            failed = re.search(r"^test (\S+) \.\.\. FAILED", done.stdout, re.M)
            return failed[1] if failed else sys.exit(f"the tests did not finish:\n{done.stderr}")
    return None


def is_caught(copy, mutant):
    file = copy / "src" / mutant["file"]
    original = file.read_text()
    if original.count(mutant["find"]) != 1:
        sys.exit(f"{mutant['file']} does not hold `{mutant['find']}` exactly once")
    file.write_text(original.replace(mutant["find"], mutant["replace"]))
    test = failing_test(copy)
    file.write_text(original)
    print(f"caught    {mutant['guard']}: {test}" if test else f"SURVIVED  {mutant['guard']}", flush=True)
    return test is not None


def main(words):
    started, mutants = time.monotonic(), [mutant for mutant in MUTANTS if words in mutant["guard"]]
    if not mutants:
        sys.exit(f"no guard's description holds `{words}`")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "lbsync"
        # Copied without their times, so that cargo builds them afresh after an earlier run's last mutant.
        shutil.copytree(PROJECT, copy, ignore=shutil.ignore_patterns("target", ".*"), copy_function=shutil.copyfile)
        if test := failing_test(copy):
            sys.exit(f"{test} fails with no guard broken")
        caught = sum(is_caught(copy, mutant) for mutant in mutants)
    print(f"{caught} of {len(mutants)} mutants were caught, in {time.monotonic() - started:.0f} s")
    sys.exit(caught < len(mutants))


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
