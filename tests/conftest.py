"""Loads the harness. Being here also makes pytest put this folder on the import path."""

import os
import sysconfig

pytest_plugins = ["harness.plugin"]

# Scenarios run cfn-lint, which must be found even if the virtual environment is not activated.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
