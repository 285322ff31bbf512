"""The `FileStore` implementation for S3."""

import io
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from botocore.exceptions import ClientError

from crawl_assets.core.errors import CrawlbaseError
from crawl_assets.storage.file_store import SMALL_FILE_BYTES
from crawl_assets.storage.s3_client import S3_ERRORS, RetryPolicy, enable_content_md5, get_error_code
from crawl_assets.storage.write_markers import update_write_marker

# Parquet is read one column chunk at a time, and an extra request costs more than reading ahead.
_READ_AHEAD_BYTES = 4 << 20
_CHUNK_BYTES = 1 << 20
_DELETES_PER_REQUEST = 1000
UPLOAD_PART_BYTES = 16 << 20
"""A larger file is sent as a multipart upload."""
_MAX_UPLOAD_PARTS = 10_000
MAX_COPY_BYTES = 5 * 10**9
"""The limit of CopyObject. A larger object is copied as a multipart upload."""
COPY_PART_BYTES = 1 << 30


class _VersionConflict(Exception):
    """A conditional request failed because the object's version differs."""


class _EmptyObject(Exception):
    """A range request failed because the object is empty."""


class S3FileStore:
    def __init__(self, location: str, client: Any) -> None:
        self.location = location.rstrip("/")
        self._bucket, _, prefix = location.removeprefix("s3://").rstrip("/").partition("/")
        if not self._bucket:
            raise CrawlbaseError(f"CRAWLBASE is {location}, which has no bucket name; expected s3://bucket/prefix")
        self._prefix = prefix and prefix + "/"
        self._client, self._retry_policy = client, RetryPolicy()
        enable_content_md5(client)
        self.work_directory = Path(tempfile.gettempdir()) / f"crawl-assets-{os.getuid()}"

    def _run_operation[Result](self, path: str, operation: Callable[[], Result]) -> Result:
        """Call `operation`, which must be idempotent, with retries. Convert its errors."""
        try:
            return self._retry_policy.call_with_retries(operation)
        except S3_ERRORS as error:
            code = get_error_code(error)
            if code in ("NoSuchKey", "404"):
                raise FileNotFoundError(f"{self.location}/{path}") from None
            if code in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise _VersionConflict from None
            if code == "InvalidRange":
                raise _EmptyObject from None
            raise CrawlbaseError(f"cannot use {self.location}/{path}: {error}") from error

    def _send_request(self, operation: str, path: str, **arguments: Any) -> Any:
        def send_request() -> Any:
            response = getattr(self._client, operation)(Bucket=self._bucket, Key=self._prefix + path, **arguments)
            if "Body" in response:
                response["Body"] = response["Body"].read()
            return response

        return self._run_operation(path, send_request)

    def read(self, path: str) -> tuple[bytes, str] | None:
        try:
            response = self._send_request("get_object", path)
        except FileNotFoundError:
            return None
        return response["Body"], response["ETag"]

    def compare_and_swap(self, path: str, content: bytes, version: str | None) -> str | None:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        try:
            return str(self._send_request("put_object", path, Body=content, **condition)["ETag"])
        except _VersionConflict, FileNotFoundError:
            # If the response to a write was lost, its retry conflicts with the write itself.
            current = self.read(path)
            return current[1] if current and current[0] == content else None
        finally:
            update_write_marker(self.work_directory, f"{self.location}/{path.partition('/')[0]}")

    def open(self, path: str, *, snapshot: bool = False) -> pa.NativeFile:
        if snapshot:
            return self._download_file(path)
        try:
            # One request fetches the Parquet footer, and most files entirely.
            response = self._send_request("get_object", path, Range=f"bytes=-{SMALL_FILE_BYTES}")
        except _EmptyObject:
            return pa.BufferReader(b"")
        tail = response["Body"]
        size = int(response.get("ContentRange", f"/{len(tail)}").rpartition("/")[2])
        if size == len(tail):
            return pa.BufferReader(tail)
        return pa.PythonFile(_RangeReader(self, path, response["ETag"], size, tail), mode="r")

    def _download_file(self, path: str) -> pa.NativeFile:
        def download_file() -> pa.NativeFile:
            with tempfile.TemporaryFile() as temporary_file:
                body = self._client.get_object(Bucket=self._bucket, Key=self._prefix + path)["Body"]
                temporary_file.writelines(body.iter_chunks(_CHUNK_BYTES))
                temporary_file.seek(0)
                return pa.OSFile(os.dup(temporary_file.fileno()))

        return self._run_operation(path, download_file)

    def read_range(self, path: str, version: str, start: int, end: int) -> bytes:
        try:
            return bytes(
                self._send_request("get_object", path, Range=f"bytes={start}-{end - 1}", IfMatch=version)["Body"]
            )
        except _VersionConflict:
            raise CrawlbaseError(f"{self.location}/{path} was replaced while it was read; try again") from None

    def put(self, local_path: Path, path: str) -> None:
        size = local_path.stat().st_size
        with local_path.open("rb") as file:
            if size > UPLOAD_PART_BYTES:
                part_bytes = max(UPLOAD_PART_BYTES, -(-size // _MAX_UPLOAD_PARTS))
                contents = iter(partial(file.read, part_bytes), b"")
                self._upload_parts(path, "upload_part", ({"Body": content} for content in contents))
            else:
                self._send_request("put_object", path, Body=file.read())
        local_path.unlink()

    def _upload_parts(self, path: str, operation: str, part_arguments: Iterable[dict[str, Any]]) -> None:
        """Each part is retried on its own. boto3's managed upload would start again at the first."""
        token = uuid.uuid4().hex
        upload_id = self._send_request("create_multipart_upload", path, Metadata={"upload": token})["UploadId"]
        send_request = partial(self._send_request, path=path, UploadId=upload_id)
        try:
            parts = []
            for number, arguments in enumerate(part_arguments, 1):
                response = send_request(operation, PartNumber=number, **arguments)
                parts.append({"PartNumber": number, "ETag": response.get("CopyPartResult", response)["ETag"]})
            try:
                send_request("complete_multipart_upload", MultipartUpload={"Parts": parts})
            except CrawlbaseError:
                # If the response to the completion was lost, its retry fails with NoSuchUpload.
                if self._read_upload_token(path) != token:
                    raise
        except BaseException:
            with suppress(CrawlbaseError, FileNotFoundError):
                send_request("abort_multipart_upload")
            raise

    def _read_upload_token(self, path: str) -> str | None:
        try:
            metadata: dict[str, str] = self._send_request("head_object", path)["Metadata"]
        except FileNotFoundError:
            return None
        return {name.lower(): value for name, value in metadata.items()}.get("upload")

    def move(self, targets: dict[str, str]) -> None:
        for source, target in targets.items():
            copy_source = {"Bucket": self._bucket, "Key": self._prefix + source}
            try:
                self._send_request("copy_object", target, CopySource=copy_source)
            except FileNotFoundError, CrawlbaseError:
                # The error codes for a missing and for an oversized source differ between servers.
                if (size := self.list_files(source.rpartition("/")[0]).get(source)) is None:
                    continue
                if size <= MAX_COPY_BYTES:
                    raise
                self._copy_parts(copy_source, target, size)
        self.delete(targets)

    def _copy_parts(self, copy_source: dict[str, str], target: str, size: int) -> None:
        part_arguments = (
            {"CopySource": copy_source, "CopySourceRange": f"bytes={start}-{min(start + COPY_PART_BYTES, size) - 1}"}
            for start in range(0, size, COPY_PART_BYTES)
        )
        self._upload_parts(target, "upload_part_copy", part_arguments)

    def delete(self, paths: Iterable[str]) -> None:
        keys = [{"Key": self._prefix + path} for path in paths]
        for start in range(0, len(keys), _DELETES_PER_REQUEST):
            batch = keys[start : start + _DELETES_PER_REQUEST]
            self._run_operation(batch[0]["Key"].removeprefix(self._prefix), partial(self._delete_objects, batch))

    def _delete_objects(self, keys: list[dict[str, str]]) -> None:
        response = self._client.delete_objects(Bucket=self._bucket, Delete={"Objects": keys, "Quiet": True})
        # A response with status 200 reports errors per key.
        for error in response.get("Errors", ()):
            if error.get("Code") != "NoSuchKey":
                message = f"{error.get('Key')}: {error.get('Message')}"
                raise ClientError({"Error": {"Code": error.get("Code"), "Message": message}}, "DeleteObjects")

    def remove_empty_directories(self, directory: str) -> None:
        """S3 has no directories, only key prefixes."""

    def _list_objects(self, directory: str, response_key: str, **arguments: str) -> list[Any]:
        prefix = self._prefix + (directory and directory + "/")

        def list_objects() -> list[Any]:
            paginator = self._client.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self._bucket, Prefix=prefix, **arguments)
            return [entry for page in pages for entry in page.get(response_key, ())]

        return self._run_operation(directory, list_objects)

    def list_files(self, directory: str) -> dict[str, int]:
        entries = self._list_objects(directory, "Contents")
        sizes = {entry["Key"].removeprefix(self._prefix): entry["Size"] for entry in entries}
        return {path: sizes[path] for path in sorted(sizes) if not path.endswith("/")}

    def list_directories(self, directory: str) -> list[str]:
        return sorted(
            entry["Prefix"].split("/")[-2] for entry in self._list_objects(directory, "CommonPrefixes", Delimiter="/")
        )


class _RangeReader(io.RawIOBase):
    """One version of a large object, read by range."""

    def __init__(self, file_store: S3FileStore, path: str, version: str, size: int, tail: bytes) -> None:
        self._file_store, self._path, self._version, self._size = file_store, path, version, size
        self._buffer_offset, self._buffer = size - len(tail), tail
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._size if size < 0 else min(self._position + size, self._size)
        if start >= end:
            return b""
        if start < self._buffer_offset or end > self._buffer_offset + len(self._buffer):
            buffer_end = min(max(end, start + _READ_AHEAD_BYTES), self._size)
            self._buffer = self._file_store.read_range(self._path, self._version, start, buffer_end)
            self._buffer_offset = start
        self._position = end
        return self._buffer[start - self._buffer_offset : end - self._buffer_offset]
