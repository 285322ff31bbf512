"""The crawlbase, and the paths of one site's files in it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from crawl_assets.core.errors import CrawlbaseError, DamagedFile, RenameInProgress
from crawl_assets.core.shards import get_shard_number, list_shard_names, parse_store_name
from crawl_assets.storage.file_store import FileStore, LocalFileStore, compute_file_digest, iter_swap_attempts
from crawl_assets.storage.leased_file_store import LeasedFileStore
from crawl_assets.storage.manifest import LOG_ID_ATTRIBUTES, SiteManifest, is_lease_active
from crawl_assets.storage.parquet import add_missing_columns

MANIFEST_PATH = "head.json"
DOWNLOADS_DIRECTORY = "files"
SHARDS_DIRECTORY = "shards"
FIRST_DAY_PATH = "first_day"
_READER_THREAD_COUNT = 8


def _create_s3_client() -> Any:
    """Create a client configured like dagster-aws's, for readers that run without Dagster. `RetryPolicy` retries."""
    import boto3
    from botocore.config import Config

    return boto3.session.Session().client("s3", config=Config(retries={"mode": "standard", "max_attempts": 0}))


class Crawlbase:
    def __init__(self, location: str, s3_client_factory: Callable[[], Any] = _create_s3_client) -> None:
        self.file_store: FileStore
        if location.startswith("s3://"):
            from botocore.exceptions import BotoCoreError

            from crawl_assets.storage.s3 import S3FileStore

            try:
                self.file_store = S3FileStore(location, s3_client_factory())
            except (BotoCoreError, ValueError) as error:
                raise CrawlbaseError(f"cannot use {location}: {error}") from None
        elif "://" in location:
            raise CrawlbaseError(f"CRAWLBASE is {location}; it must be a directory or s3://bucket/prefix")
        else:
            self.file_store = LocalFileStore(Path(location).expanduser())

    def get_site_store(self, name: str) -> SiteStore:
        return SiteStore(self.file_store, name)

    def list_site_names(self) -> list[str]:
        return self.file_store.list_directories("")

    def read_first_day(self) -> date | None:
        """Return the day of the first crawl of any site."""
        stored = self.file_store.read(FIRST_DAY_PATH)
        try:
            return date.fromisoformat(stored[0].decode().strip()) if stored else None
        except ValueError:
            raise DamagedFile(f"{self.file_store.location}/{FIRST_DAY_PATH}", "does not contain an ISO date") from None

    def update_first_day(self, day: date) -> None:
        for _ in iter_swap_attempts(f"{self.file_store.location}/{FIRST_DAY_PATH}"):
            stored = self.file_store.read(FIRST_DAY_PATH)
            with suppress(ValueError):
                if stored and date.fromisoformat(stored[0].decode().strip()) <= day:
                    return
            if self.file_store.compare_and_swap(FIRST_DAY_PATH, f"{day}\n".encode(), stored and stored[1]):
                return


class SiteStore:
    """Reads one site's files. Writes go through a `Lease`, or through `put_file` for data that can be recomputed.

    Reads reflect `cached_manifest`, including staged files that a crashed writer did not move.
    """

    def __init__(self, file_store: FileStore, name: str, *, own_rename: tuple[str, str] | None = None) -> None:
        """`own_rename` is the old and new name of the rename that the caller performs."""
        # Dagster accepts any text as a partition key.
        if not name or name.startswith(".") or any(character in name for character in "/\\|"):
            raise CrawlbaseError(f"{name!r} is not a valid site name")
        self.file_store = self._unleased_file_store = file_store
        self.name = name
        self.site_name, self.shard = parse_store_name(name)
        self.directory = f"{self.site_name}/{SHARDS_DIRECTORY}/{self.shard}" if self.shard else name
        self._own_rename = own_rename
        self.cached_manifest = SiteManifest()

    def get_path(self, relative_path: str) -> str:
        return f"{self.directory}/{relative_path}"

    def get_location(self, relative_path: str) -> str:
        return f"{self.file_store.location}/{self.get_path(relative_path)}"

    def read_versioned_manifest(self) -> tuple[SiteManifest, str | None]:
        stored = self.file_store.read(self.get_path(MANIFEST_PATH))
        # An empty manifest would overwrite the logs. Read it again, since a first run may have just written both.
        if (
            stored is None
            and self._has_logs()
            and (stored := self.file_store.read(self.get_path(MANIFEST_PATH))) is None
        ):
            raise DamagedFile(self.get_location(MANIFEST_PATH), "is missing")
        self.cached_manifest = manifest = (
            SiteManifest.decode(stored[0], self.get_location(MANIFEST_PATH)) if stored else SiteManifest()
        )
        if (rename := manifest.pending_rename) and (rename["source"], rename["target"]) != self._own_rename:
            command = f"`crawl rename {rename['source']} {rename['target']}`"
            if (lease := manifest.lease) and is_lease_active(lease):
                raise RenameInProgress(f"{self.name} is in use by {command}")
            raise CrawlbaseError(f"{command} was interrupted; run it again to finish it")
        return manifest, stored[1] if stored else None

    def _has_logs(self) -> bool:
        return any(
            self.file_store.list_files(self.get_path(log))
            for log in LOG_ID_ATTRIBUTES.keys() & self.file_store.list_directories(self.directory)
        )

    def read_manifest(self) -> SiteManifest:
        return self.read_versioned_manifest()[0]

    def read_site_manifest(self) -> SiteManifest:
        """Return the manifest with those of the shards."""
        manifest = self.read_manifest()
        return replace(manifest, shards=self.read_shard_manifests()) if manifest.shard_count > 1 else manifest

    def read_shard_manifests(self) -> list[SiteManifest]:
        with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
            return list(pool.map(SiteStore.read_manifest, self.list_shard_stores()))

    def list_shard_stores(self, shard_count: int | None = None) -> list[SiteStore]:
        """Return the stores of the shards, by default in the layout of `cached_manifest`. It reads nothing."""
        names = list_shard_names(self.name, shard_count or self.cached_manifest.shard_count)
        return [SiteStore(self._unleased_file_store, name) for name in names]

    def list_crawl_stores(self) -> list[SiteStore]:
        """Return the stores with the fetch log, its derived rows and the URL state: the shards, or else this one.

        The records tables and `changes` are always in the site's own store. This reads the manifests.
        """
        self.read_manifest()
        for store in (stores := self.list_shard_stores()):
            store.read_manifest()
        return stores or [self]

    def find_crawl_store(self, request: str) -> SiteStore:
        """Return the one of `list_crawl_stores` that has `request`."""
        stores = self.list_crawl_stores()
        return stores[get_shard_number(request, len(stores)) - 1]

    def find_sample_store(self) -> SiteStore:
        """Return the one of `list_crawl_stores` to take sample pages from: a held one, else that with most records."""
        return max(
            self.list_crawl_stores(),
            key=lambda store: (
                bool((manifest := store.cached_manifest).hold_issues),
                sum(table["rows"] for table in manifest.tables.values()),
                manifest.summary.get("live", 0),
            ),
        )

    def get_site_store(self) -> SiteStore:
        """Return a new store of the site that this shard belongs to."""
        return SiteStore(self._unleased_file_store, self.site_name)

    def update_manifest(self, update: Callable[[SiteManifest], None]) -> tuple[SiteManifest, str]:
        """Apply `update` to the manifest with compare-and-swap, retrying on conflict."""
        attempts = iter_swap_attempts(self.get_location(MANIFEST_PATH))
        while True:
            next(attempts)
            manifest, version = self.read_versioned_manifest()
            update(manifest)
            if new_version := self.file_store.compare_and_swap(
                self.get_path(MANIFEST_PATH), manifest.encode(), version
            ):
                return manifest, new_version

    def list_files(self, directory: str) -> dict[str, int]:
        moves = self._get_pending_moves(directory)
        # List staging/ first, so that a file that is moved concurrently appears in at least one listing.
        staged = self._list_file_sizes("staging") if moves else {}
        sizes = self._list_file_sizes(directory) | {moves[path]: size for path, size in staged.items() if path in moves}
        return dict(sorted(sizes.items()))

    def _list_file_sizes(self, directory: str) -> dict[str, int]:
        sizes = self.file_store.list_files(self.get_path(directory).rstrip("/"))
        return {path.removeprefix(self.get_path("")): size for path, size in sizes.items()}

    def _get_pending_moves(self, directory: str) -> dict[str, str]:
        return {
            staged: path
            for staged, path in self.cached_manifest.pending_moves.items()
            if path.startswith(directory and f"{directory}/")
        }

    def list_parts(self, asset: str, day: date) -> list[str]:
        return [path for path in self.list_files(get_partition_directory(asset, day)) if path.endswith(".parquet")]

    def list_days(self, asset: str) -> list[date]:
        pending_directories = (path.split("/")[-2] for path in self._get_pending_moves(asset).values())
        names = sorted({*self.file_store.list_directories(self.get_path(asset)), *pending_directories})
        return [date.fromisoformat(name.removeprefix("day=")) for name in names if name.startswith("day=")]

    @contextmanager
    def open_parquet(self, relative_path: str) -> Iterator[pq.ParquetFile]:
        parquet = None
        with self.open_bytes(relative_path) as file:
            # Only the lease holder's manifest is guaranteed to be current.
            if isinstance(self.file_store, LeasedFileStore) and (
                committed_digest := self.cached_manifest.file_digests.get(relative_path)
            ):
                self.verify_digest(relative_path, file, committed_digest)
            try:
                parquet = pq.ParquetFile(file, page_checksum_verification=True)
                yield parquet
            except (pa.ArrowException, OSError) as error:
                # pyarrow reports a corrupt page as an OSError without errno. Other errors come from the caller.
                if parquet is None or (type(error) is OSError and error.errno is None):
                    raise DamagedFile(self.get_location(relative_path), f"is damaged ({str(error).strip()})") from None
                raise

    def verify_digest(self, relative_path: str, file: pa.NativeFile, committed_digest: str) -> None:
        if compute_file_digest(file) != committed_digest:
            raise DamagedFile(self.get_location(relative_path), "does not match its committed digest")

    def open_bytes(self, relative_path: str) -> pa.NativeFile:
        snapshot = not is_in_partition(relative_path)  # Every run replaces these files.
        for staged, path in self.cached_manifest.pending_moves.items():
            if path == relative_path:
                with suppress(FileNotFoundError):
                    return self.file_store.open(self.get_path(staged), snapshot=snapshot)
        try:
            return self.file_store.open(self.get_path(relative_path), snapshot=snapshot)
        except FileNotFoundError:
            # Treating a missing state file as empty would journal every record again.
            if (
                relative_path in self.cached_manifest.file_digests
                and relative_path in SiteStore(self.file_store, self.name).read_manifest().file_digests
            ):
                raise DamagedFile(self.get_location(relative_path), "is missing") from None
            raise

    def iter_batches(self, relative_path: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        with self.open_parquet(relative_path) as parquet:
            for group in range(parquet.num_row_groups):
                yield from parquet.read_row_group(group, columns, use_threads=False).to_batches()

    def iter_asset_batches(self, asset: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the batches of all partitions of `asset`, oldest first."""
        for path in self.list_files(asset):
            yield from self.iter_batches(path, columns)

    def read_table(self, relative_path: str, schema: pa.Schema, columns: Sequence[str] | None = None) -> pa.Table:
        """Read a whole file. Return an empty table if it was never written, and nulls for a column that it predates."""
        try:
            with self.open_parquet(relative_path) as parquet:
                return add_missing_columns(parquet.read(columns), schema, columns)
        except FileNotFoundError:
            return schema.empty_table().select(columns or schema.names)

    def put_file(self, local_path: Path, relative_path: str) -> None:
        self.file_store.put(local_path, self.get_path(relative_path))

    def delete_files(self, relative_paths: Sequence[str]) -> None:
        self.file_store.delete(self.get_path(relative_path) for relative_path in relative_paths)


def get_partition_directory(asset: str, day: date) -> str:
    return f"{asset}/day={day}"


def is_in_partition(path: str) -> bool:
    return "/day=" in path


def get_part_path(asset: str, day: date, name: str | int) -> str:
    return f"{get_partition_directory(asset, day)}/{name}.parquet"


def get_download_path(day: date, name: str) -> str:
    return f"{get_partition_directory(DOWNLOADS_DIRECTORY, day)}/{name}"


def get_derived_path(asset: str, log_part: str) -> str:
    """Return the path of the part of `asset` that is derived from `log_part`, which has the same name."""
    return asset + log_part.removeprefix("fetched_pages")


def get_current_table_path(table: str) -> str:
    return f"current/{table}.parquet"


def get_part_name(path: str) -> str:
    return path.rpartition("/")[2].removesuffix(".parquet")
