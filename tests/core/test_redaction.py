import json

import pytest

from ledger.core.redaction import redact_secrets
from tests.support.helpers import execute_sql

SECRET = "s3cr3tVALUE"
SECRET_TEXTS = [
    "--api-key=X",
    "train.py --password X --epochs 3",
    "train.py --db-password 'a X b'",
    "AWS_SECRET_ACCESS_KEY=X",
    "host=db password=X",
    "password = X",
    '{"password": "X", "user": "analyst"}',
    '{"db": {"apiKey":"a \\" X"}}',
    json.dumps(json.dumps({"token": "X"})),
    "{'password': 'X'}",
    "[('password', 'X')]",
    '["--password", "X"]',
    "https://X@host/path",
    "git+https://X:x-oauth-basic@host/repository",
    "redis://X@host",
    "postgresql://role:X@host/ledger",
    "url=https://host/file?sv=1&sig=X",
    "https://host/file?token=X&page=2",
    "Authorization: Bearer X",
    "X-Api-Key: X",
    "password: X",
]


@pytest.mark.parametrize("template", SECRET_TEXTS)
def test_secret_is_redacted(template):
    text = template.replace("X-Api", "x-api").replace("X", SECRET)
    assert SECRET not in redact_secrets(text)
    assert redact_secrets(redact_secrets(text)) == redact_secrets(text)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://owner@server/ledger",
        "ssh://git@host/repository",
        "write to claims@example.org, see https://example.org/a?page=2",
        "max_token=5 pad_token=<pad> threshold=0.5 --epochs 3",
        "authorization: pending, the password policy is a trade secret, see below",
        '{"tokens": 5, "key": "amount"}',
    ],
)
def test_text_without_secret_is_unchanged(text):
    assert redact_secrets(text) == text


def test_embedded_json_stays_valid():
    assert json.loads(redact_secrets('{"password": "X", "rows": 3}')) == {"password": "[redacted]", "rows": 3}


def test_secret_in_free_text_reaches_no_entry(analyst_ledger):
    analyst_ledger.declare("vendor", supplier="vendor", threshold=1, note=f"fetched with --api-key={SECRET}")
    analyst_ledger.shift(1, threshold=2, reason=f"see https://{SECRET}@host/ticket")
    assert SECRET not in str(execute_sql("ledger.db", "SELECT entry FROM entries"))


@pytest.mark.parametrize(
    "url", ["postgresql://role:pw9@host/db", "postgresql:/role:pw9@host/db", "x://host/db?password=pw9"]
)
def test_url_password_is_redacted(url):
    assert "pw9" not in redact_secrets(f"Cannot read {url}.")
    assert "host" in redact_secrets(url)
