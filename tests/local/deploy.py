"""Deploy the stack to a fresh local AWS, outside pytest."""

import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from harness.stack import BINARIES
from harness.world import World


@contextmanager
def deployed(**parameters):
    for name in ("bootstrap", "lbsync"):
        if not (BINARIES / name).exists():
            sys.exit(f"{BINARIES / name} is missing; run `make build`")
    with tempfile.TemporaryDirectory() as folder, closing(World(Path(folder), parameters)) as world:
        yield world
