"""Data sets by name, through the real client against a stand-in for the hub on loopback."""

import io
import json
import multiprocessing
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from heliostat.data import read_text
from heliostat.data.sources import list_files
from heliostat_base.errors import UsageError

OLD, NEW = "a" * 40, "b" * 40
REVISIONS = {"main": NEW, "v1": OLD, "refs/convert/parquet": NEW, OLD: OLD, NEW: NEW}


def parquet(*texts):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"text": texts}), buffer)
    return buffer.getvalue()


COMMITS = {
    OLD: {".gitattributes": b"", "README.md": b"# Poems", "poems.jsonl": b'{"text": "old"}\n'},
    NEW: {
        "README.md": b"# Poems",
        "data/train-0.parquet": parquet("one", "two"),
        "data/train-1.parquet": parquet("three"),
        "data/test-0.parquet": parquet("held out"),
    },
}


def entries(commit):
    found = {}
    for name, content in COMMITS[commit].items():
        found[name] = {"type": "file", "path": name, "size": len(content), "oid": "0"}
        for folder in map(str, PurePosixPath(name).parents[:-1]):
            found[folder] = {"type": "directory", "path": folder, "oid": "0"}
    return found


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        route = re.fullmatch(
            r"(?:/api)?/datasets/ada/poems/(revision|tree|resolve)/([^/]+)/?(.*)", urlsplit(self.path).path
        )
        if not route:
            return self.reply(404, b"", "RepoNotFound")
        action, revision, path = map(unquote, route.groups())
        if not (commit := REVISIONS.get(revision)):
            return self.reply(404, b"", "RevisionNotFound")
        if path and path not in entries(commit):
            return self.reply(404, b"", "EntryNotFound")
        if action == "revision":
            return self.reply(200, json.dumps({"id": "ada/poems", "sha": commit}).encode())
        if action == "tree":
            listed = [entry for name, entry in entries(commit).items() if name.rpartition("/")[0] == path]
            return self.reply(200, json.dumps(listed).encode())
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.reply(206, COMMITS[commit][path][int(span[1]) : int(span[2]) + 1])
        return self.reply(200, COMMITS[commit][path])

    def reply(self, status, body, error=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    """Calls a function in a new process, since the client reads HF_ENDPOINT once, when it is imported."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub")))
        patch.setenv("HF_HUB_OFFLINE", "0")
        patch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            patch.undo()
            yield lambda function, source: pool.apply(function, [source])
        server.shutdown()


@pytest.mark.parametrize(
    ("tail", "documents"),
    [
        ("@v1", ["old"]),
        (f"@{OLD}/poems.jsonl", ["old"]),
        ("/**/*train*", ["one", "two", "three"]),
        ("@refs/convert/parquet/data/test-0.parquet", ["held out"]),
    ],
)
def test_reading(call, tail, documents):
    assert call(read_text, f"hf://datasets/ada/poems{tail}") == documents


def test_files_are_pinned_to_the_commit(call):
    files = call(list_files, "hf://datasets/ada/poems@v1")
    assert [(file.name, file.size, file.version) for file in files] == [
        ("README.md", 7, OLD),
        ("poems.jsonl", 16, OLD),
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ada/poems", "several splits"),
        ("ada/prose", "Repository Not Found"),
        ("ada/poems@v9", "Revision Not Found"),
        ("ada/poems/data/extra.parquet", "does not exist"),
    ],
)
def test_errors(call, name, message):
    with pytest.raises(UsageError, match=message):
        call(read_text, f"hf://datasets/{name}")
