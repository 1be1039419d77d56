"""`make sandbox [ARGS="Parameter=value ..."]`: deploy, then read commands until the input ends."""

import re
import readline
import signal
import sys
import threading
import time
from contextlib import suppress

from harness.stack import PROJECT
from samtranslator.yaml_helper import yaml_parse

from ..deploy import deployed
from . import commands
from .live import Live


class Console:
    """Lines arrive while the user types, so it redraws the prompt under them."""

    def __init__(self):
        self.prompt = "sandbox> " if sys.stdin.isatty() and sys.stdout.isatty() else ""
        self.typing, self.lock = False, threading.Lock()

    def say(self, who, text):
        line = f"{time.strftime('%H:%M:%S')} {who:<7} {text}\n"
        with self.lock:
            sys.stdout.write(f"\r\033[K{line}{self.prompt}{readline.get_line_buffer()}" if self.typing else line)
            sys.stdout.flush()

    def read(self):
        self.typing = bool(self.prompt)
        try:
            line = input(self.prompt)
        finally:
            self.typing = False
        if not self.prompt:
            print(f"sandbox> {line}")
        return line


def template_parameters(arguments):
    declared = yaml_parse((PROJECT / "template.yaml").read_text())["Parameters"]
    parameters = {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not equals or name not in declared:
            sys.exit(f"error: `{argument}` is not NAME=VALUE with one of the names {', '.join(declared)}")
        rules = declared[name]
        if value not in rules.get("AllowedValues", [value]):
            sys.exit(f"error: {name} must be one of {', '.join(rules['AllowedValues'])}")
        if not re.fullmatch(rules.get("AllowedPattern", ".*"), value):
            sys.exit(f"error: {name} {rules.get('ConstraintDescription', 'is not valid')}")
        parameters[name] = value
    return parameters


def main():
    parameters, console = template_parameters(sys.argv[1:]), Console()
    sys.stdout.reconfigure(line_buffering=True)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with deployed(**parameters) as world, Live(world, parameters, console.say) as live:
        print("A local AWS is running, with lbsync deployed and no binding stored.\n")
        commands.ls(live)
        print("\nPaste this into a second terminal, and try `lbsync import web` there:\n")
        commands.env(live)
        print("\nHere you play AWS. Nothing is tagged lbsync:allow until you `allow` it. `help` lists the commands.")
        while True:
            try:
                line = console.read()
                live.settle()
                commands.run(live, line)
            except commands.Mistake as mistake:
                print(f"error: {mistake}")
            live.settle()


if __name__ == "__main__":
    with suppress(EOFError, KeyboardInterrupt):
        main()
    print()
