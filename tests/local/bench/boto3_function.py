"""The least that a boto3 function could be: it makes the calls that its payload lists, and decides nothing."""

import json
import os
from functools import cache
from http.client import HTTPConnection

import boto3
from botocore import xform_name
from botocore.exceptions import ClientError

client = cache(boto3.client)
runtime = HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"])

while True:
    runtime.request("GET", "/2018-06-01/runtime/invocation/next")
    invocation = runtime.getresponse()
    for service, action, request in json.load(invocation):
        try:
            getattr(client({"elasticloadbalancing": "elbv2"}.get(service, service)), xform_name(action))(**request)
        except ClientError as error:
            # lbsync has already made this write.
            if error.response["Error"]["Code"] != "ConditionalCheckFailedException":
                raise
    runtime.request(
        "POST", f"/2018-06-01/runtime/invocation/{invocation.headers['Lambda-Runtime-Aws-Request-Id']}/response", "{}"
    )
    runtime.getresponse().read()
