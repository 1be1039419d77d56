"""The demo, the sandbox and the benchmark: the real binaries against the harness's local AWS."""

import logging
import os

# The harness's own SDK clients read these, so the user's profile must not reach them.
os.environ.pop("AWS_PROFILE", None)
os.environ |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}

# The SAM transform warns at exit of metrics that only CloudFormation collects.
logging.getLogger("samtranslator.metrics").setLevel(logging.ERROR)
