import base64
import hashlib
import os
from datetime import date

import pytest
import tenacity
from botocore.exceptions import ClientError, ConnectionClosedError

from crawl_assets.core.errors import CrawlbaseError
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.crawlbase import Crawlbase
from crawl_assets.storage.lease import Lease
from crawl_assets_tests.s3_server import count_requests, create_s3_client
from crawl_assets_tests.web_server import MockResponse, RawResponse

TRUNCATED_RESPONSE = RawResponse(b'HTTP/1.1 200 OK\r\nETag: "1"\r\nContent-Length: 7\r\n\r\ncon')
PART_BYTES = 5 << 20  # The minimum that S3 accepts.


@pytest.fixture
def serve_responses(serve_site):
    """Return a function that returns a file store whose server gives `responses` in order, and the request log."""

    def start_server(*responses):
        server = serve_site({"*": list(responses)})
        return Crawlbase("s3://bucket", lambda: create_s3_client(server.url)).file_store, server.log

    return start_server


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize("fault", [503, 429, RawResponse(b""), TRUNCATED_RESPONSE])
def test_transient_fault_is_retried(serve_responses, short_s3_retries, fault, snapshot):
    file_store, requests = serve_responses(fault, fault, "content")
    with file_store.open("file", snapshot=snapshot) as file:
        assert (file.read(), len(requests)) == (b"content", 3)


def test_retries_are_limited_by_duration(serve_responses, monkeypatch):
    monkeypatch.setattr(tenacity, "wait_random_exponential", lambda **_: tenacity.wait_none())
    file_store, _ = serve_responses(*[502] * 12, MockResponse("content", headers={"ETag": "1"}))
    assert file_store.read("file") == (b"content", "1")


def test_permanent_error_is_not_retried(serve_responses):
    file_store, requests = serve_responses(403)
    with pytest.raises(CrawlbaseError, match="s3://bucket/file"):
        file_store.read("file")
    assert len(requests) == 1


def test_request_after_exhausted_retries_gets_one_attempt(serve_responses, monkeypatch):
    monkeypatch.setattr(tenacity, "stop_before_delay", lambda seconds: tenacity.stop_after_attempt(1))
    file_store, requests = serve_responses(500)
    for expected_count in (3, 4):
        with pytest.raises(CrawlbaseError):
            file_store.read("file")
        assert len(requests) == expected_count


def test_delete_retries_key_errors_and_bodies_have_content_md5(serve_responses, short_s3_retries, tmp_path):
    key_error = "<DeleteResult><Error><Key>a</Key><Code>InternalError</Code></Error></DeleteResult>"
    file_store, requests = serve_responses(key_error, "<DeleteResult/>", 200)
    file_store.delete(["a"])
    (local_path := tmp_path / "file").write_bytes(b"content")
    file_store.put(local_path, "a")
    assert [request.method for request in requests] == ["POST", "POST", "PUT"]
    for request in requests:
        assert base64.b64decode(request.headers["Content-MD5"]) == hashlib.md5(request.body).digest()
    assert "x-amz-checksum-crc32" not in requests[-1].headers


def test_refused_conditional_writes_end_in_error(workspace, monkeypatch):
    monkeypatch.setattr("crawl_assets.storage.file_store._MAX_SWAP_BACKOFF_SECONDS", 0)
    crawlbase = workspace.project.crawlbase
    with Lease(workspace.get_store(), "a run") as lease:
        monkeypatch.setattr(crawlbase.file_store, "compare_and_swap", lambda *_: None)
        for write in (
            lambda: lease.commit(Transaction()),
            lambda: workspace.get_store().update_manifest(lambda manifest: None),
            lambda: crawlbase.update_first_day(date(2030, 1, 1)),
        ):
            with pytest.raises(CrawlbaseError, match="25 consecutive conditional writes were refused"):
                write()


@pytest.fixture
def multipart_upload(s3_workspace, s3_endpoint, short_s3_retries, monkeypatch, tmp_path):
    """Return a client, its file store, and a local file of two parts."""
    monkeypatch.setattr("crawl_assets.storage.s3.UPLOAD_PART_BYTES", PART_BYTES)
    client = create_s3_client(s3_endpoint)
    (local_path := tmp_path / "large").write_bytes(os.urandom(PART_BYTES + 100))
    return client, Crawlbase(s3_workspace.environ["CRAWLBASE"], lambda: client).file_store, local_path


def drop_responses(client, operation, response_count):
    remaining = iter(range(response_count))

    def drop_response(**_):
        if next(remaining, None) is not None:
            raise ConnectionClosedError(endpoint_url="the test server")

    client.meta.events.register(f"after-call.s3.{operation}", drop_response)


def test_multipart_upload_survives_lost_responses(multipart_upload):
    client, file_store, local_path = multipart_upload
    content, requests = local_path.read_bytes(), count_requests(client)
    drop_responses(client, "UploadPart", 1)
    drop_responses(client, "CompleteMultipartUpload", 1)
    file_store.put(local_path, "large")
    assert (requests.count("CreateMultipartUpload"), requests.count("UploadPart")) == (1, 3)
    assert file_store.read("large")[0] == content


def test_object_above_the_copy_limit_is_moved_in_parts(multipart_upload, monkeypatch):
    client, file_store, local_path = multipart_upload
    content = local_path.read_bytes()
    file_store.put(local_path, "state/large")

    def refuse_copy(**_):
        raise ClientError({"Error": {"Code": "InvalidRequest"}}, "CopyObject")

    client.meta.events.register("before-call.s3.CopyObject", refuse_copy)
    with pytest.raises(CrawlbaseError, match="InvalidRequest"):
        file_store.move({"state/large": "quarantine/large"})
    for name in ("MAX_COPY_BYTES", "COPY_PART_BYTES"):
        monkeypatch.setattr(f"crawl_assets.storage.s3.{name}", PART_BYTES)
    file_store.move({"state/large": "quarantine/large"})
    assert (file_store.read("quarantine/large")[0], file_store.read("state/large")) == (content, None)


def test_failed_multipart_upload_is_aborted(multipart_upload):
    client, file_store, local_path = multipart_upload
    drop_responses(client, "UploadPart", 3)
    with pytest.raises(CrawlbaseError, match="large"):
        file_store.put(local_path, "large")
    assert file_store.read("large") is None
    assert not client.list_multipart_uploads(Bucket=file_store.location.split("/")[2]).get("Uploads")
