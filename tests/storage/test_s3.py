"""How many requests a folder on S3 makes, with the real client and a stand-in for the server."""

from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import fsspec
import pytest

from benchmarks.proxy import Proxy, Relay
from lighteval_batch.storage.folder import Folder

_FILE = """<Contents><Key>full/a</Key><Size>2</Size><ETag>"7"</ETag>
<LastModified>2026-03-04T05:06:07.089Z</LastModified></Contents>
<CommonPrefixes><Prefix>full/inner/</Prefix></CommonPrefixes>"""


class Bucket(Relay):
    def serve(self, body):
        self.server.context.append(self.command)
        url = urlsplit(self.path)
        status, content = 404, "<Error><Code>NoSuchKey</Code></Error>"
        if prefix := parse_qs(url.query).get("prefix"):
            listed = _FILE if prefix == ["full/"] else ""
            status, content = 200, f"<ListBucketResult>{listed}</ListBucketResult>"
        elif url.path == "/bucket/full/a":
            status, content = 200, "hi"
        headers = {"Content-Length": len(content), "Last-Modified": "Wed, 04 Mar 2026 05:06:07 GMT"}
        self.reply(status, [*headers.items(), ("Connection", "close")], content.encode())
        self.close_connection = True


@pytest.fixture
def requests(monkeypatch):
    pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with Proxy("", Bucket, []) as server:
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": server.url, "anon": True})
        yield server.context
        server.shutdown()


def test_a_read_is_one_request_also_if_the_file_is_missing(requests):
    folder = Folder("s3://bucket/full")
    assert folder.read("a") == b"hi"
    with pytest.raises(FileNotFoundError):
        folder.read("b")
    assert requests == ["GET", "GET"]


def test_a_listing_is_one_request_also_if_the_folder_is_empty(requests):
    assert Folder("s3://bucket/empty").files() == {}
    assert Folder("s3://bucket/full").folders() == ["inner"]
    assert requests == ["GET", "GET"]


def test_listed_times_need_no_slow_parser_and_others_are_still_read(requests, monkeypatch):
    folder = Folder("s3://bucket/full")
    with monkeypatch.context() as patch:
        patch.delattr("dateutil.parser.parse")
        [(name, entry)] = folder.files().items()
    assert (name, entry["size"], entry["ETag"]) == ("a", 2, '"7"')
    assert entry["LastModified"] == datetime(2026, 3, 4, 5, 6, 7, 89_000, UTC)
    assert folder.fs.modified("bucket/full/a") == datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)
