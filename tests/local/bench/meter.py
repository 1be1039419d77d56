"""What the function's process spends. It reads Linux's accounts, so the harness's own work is left out."""

import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


def cpu_ms(function):
    """Of every thread since the process began, finer than the 10 ms ticks of /proc/PID/stat."""
    clock = (~function.process.pid << 3) | 2  # What clock_getcpuclockid(3) returns; Python does not offer it.
    return time.clock_gettime(clock) * 1000


def peak_mb(function):
    status = Path(f"/proc/{function.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) / 1024


@dataclass
class Spent:
    calls: list
    cpu_ms: float
    seconds: float
    invocations: int
    peak_mb: float

    @property
    def cloud(self):
        return [call for call in self.calls if call.is_cloud]


def measure(w, work):
    """Run `work`, all of which one execution environment must do."""
    stack = w.stack
    function = next((f for f in stack.functions if f.alive), None) or stack.start_function()
    cpu, began, invoked = cpu_ms(function), time.monotonic(), len(stack.outcomes)
    with w.calls() as calls:
        work()
    assert function.alive, f"the function ended:\n{function.log[-2000:]}"
    return Spent(calls, cpu_ms(function) - cpu, time.monotonic() - began, len(stack.outcomes) - invoked, peak_mb(function))


def count_instructions(w, *works):
    """Yield the instructions that each of `works` takes, outside the kernel. Unlike time, they repeat on a busy machine."""
    valgrind = shutil.which("valgrind") or sys.exit("error: counting instructions needs valgrind")
    dumps = w.folder / "callgrind"
    function = w.stack.start_function(under=[valgrind, "--quiet", "--tool=callgrind", f"--callgrind-out-file={dumps}"])
    for number, work in enumerate(works, 1):
        measure(w, work)
        subprocess.run(["callgrind_control", "--dump", str(function.process.pid)], check=True, capture_output=True)
        yield int(re.search(r"^summary: (\d+)", Path(f"{dumps}.{number}").read_text(), re.MULTILINE)[1])
