"""Recognise a project's files that hold credentials. Workers get them, and no home or MLflow does."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from pathspec import GitIgnoreSpec

from heliostat.spec.redaction import secrets_in_text

_BY_NAME = GitIgnoreSpec.from_lines(
    "*.env .env* *credentials* secret.* secrets.* secrets/ *[-_]secret*.json *service[-_]account*.json kaggle.json "  # noqa: SIM905
    "token token.* *[-_]token.txt *api[-_]key* *.pem *.key *.p12 *.pfx id_rsa id_ecdsa id_ed25519 "
    "*netrc *pgpass".split()
)
_LARGEST_SCANNED = 1 << 20


def secrets_of(content: bytes) -> set[str]:
    return secrets_in_text(content.decode(errors="replace")) if len(content) <= _LARGEST_SCANNED else set()


def holds_credentials(name: str, content: bytes, known: Iterable[str] = ()) -> bool:
    """Whether a file holds a secret, such as one of the launch's `known` ones. Python source never counts."""
    if PurePosixPath(name).suffix == ".py":
        return False
    if _BY_NAME.match_file(name.lower()) or b"PRIVATE KEY-----" in content:
        return True
    return any(secret.encode() in content for secret in known) or bool(secrets_of(content))
