"""Requests that schemathesis generates from the OpenAPI document."""

import os
from pathlib import Path

import hypothesis
import pytest
import requests
import schemathesis
from hypothesis import strategies
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from serving import get_json, open_client

from superfactor.tasks.download import installation

#: The requests per operation. For a long run, set SUPERFACTOR_FUZZ_EXAMPLES=100.
EXAMPLE_COUNT = int(os.environ.get("SUPERFACTOR_FUZZ_EXAMPLES", 4))
UPLOAD_FIELDS = ("file", "first", "second")
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture
def short_audio(server_directory):
    """Two seconds of speech, so that requests get past the decoder."""
    return Path("ann1.wav").read_bytes()[:64_000]


def test_generated_requests_give_no_server_error_and_match_the_document(short_audio, monkeypatch):
    monkeypatch.setattr(installation, "download", list)
    with open_client(directories=["archive"], max_jobs=10**6) as client:
        schema = schemathesis.openapi.from_dict(get_json(client.get("/openapi.json")))
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) > 30
        # Deletions come last, so that the other operations have something to work on.
        for operation in sorted(operations, key=lambda item: item.method.upper() == "DELETE"):
            fuzz_operation(client, operation, short_audio)


def fuzz_operation(client, operation, audio):
    cases = strategies.one_of(map(operation.as_strategy, schemathesis.GenerationMode))

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=EXAMPLE_COUNT,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases, strategies.integers(0, 4))
    def check_case(case, existing_id):
        if existing_id:  # Otherwise nearly every request would stop at a 404 or a 422.
            case.path_parameters = dict.fromkeys(case.path_parameters, existing_id)
            if isinstance(case.body, dict):
                case.body |= {name: audio for name in UPLOAD_FIELDS if name in case.body}
        options = case.as_transport_kwargs(base_url=str(client.base_url))
        prepared = requests.Request(**options).prepare()
        headers = {**prepared.headers, **client.headers}
        response = client.request(
            prepared.method, prepared.url, content=prepared.body, headers=headers
        )
        case.validate_response(response, checks=CHECKS)

    check_case()
