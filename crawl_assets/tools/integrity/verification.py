"""Detection of damaged and missing files by reading all of a site's files. Read-only: it acquires no lease."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from crawl_assets.core.errors import DamagedFile
from crawl_assets.crawldb.action_log import ACTIONS_PATH
from crawl_assets.crawldb.link_exchange import HANDOVER_DIRECTORY
from crawl_assets.processing.parse_cache import DERIVED_SCHEMAS
from crawl_assets.storage.crawlbase import (
    DOWNLOADS_DIRECTORY,
    MANIFEST_PATH,
    SHARDS_DIRECTORY,
    SiteStore,
    get_derived_path,
    get_part_path,
    is_in_partition,
)
from crawl_assets.storage.ids import get_id_day
from crawl_assets.storage.log_reader import filter_committed_segments, parse_first_id
from crawl_assets.storage.manifest import LOG_ID_ATTRIBUTES, SiteManifest
from crawl_assets.storage.schemas import ACTIONS, ASSET_SCHEMAS
from crawl_assets.tools.integrity.id_gaps import IdRange, compute_id_ranges, find_gaps

QUARANTINE_DIRECTORY = "damaged"
_PART_PATTERN = re.compile(r"\w+/day=\d{4}-\d\d-\d\d/\d{15}\.parquet")
_SEGMENT_PATTERN = re.compile(r"wal/\d{15}-\w+\.parquet")
_MARK_PATTERN = re.compile(r"marks/(\w+)-(\d{15})")


class FileFault(NamedTuple):
    path: str
    message: str


def find_stored_shard_count(store: SiteStore) -> int:
    """If the manifest is lost, the layout is the one whose shards all have a directory."""
    with suppress(DamagedFile):
        return store.read_manifest().shard_count
    directories = store.file_store.list_directories(store.get_path(SHARDS_DIRECTORY))
    counts = Counter(directory.rpartition("-")[2] for directory in directories)
    return next((count for total, count in counts.items() if total == str(count)), 1)


def locate_faults(store: SiteStore, faults: list[FileFault]) -> list[FileFault]:
    """Make the paths of a shard's `faults` relative to its site."""
    prefix = f"{SHARDS_DIRECTORY}/{store.shard}/" if store.shard else ""
    return [FileFault(prefix + fault.path, fault.message) for fault in faults]


class SiteInspection:
    def __init__(self, store: SiteStore) -> None:
        self._store = store
        self.faults: list[FileFault] = []
        self.unreadable_paths: list[str] = []
        self.id_ranges: dict[str, list[IdRange]] = {}
        """The id ranges in each readable log file, committed or not."""
        self.lost_ranges: dict[str, list[IdRange]] = {}
        """For each log, the gaps that no repair has recorded yet."""
        self.lost_download_ids: set[int] = set()
        """The ids of the bodies whose files are missing or damaged."""
        self.concurrently_modified = False
        """The manifest changed during the check, so cross-file consistency is unknown."""

        self.manifest, version = self._read_manifest()
        self.file_sizes = {path: size for path, size in store.list_files("").items() if _is_data_file(path)}
        for path in self.file_sizes:
            self._verify_file(path)
        self._compare_digests()
        for log in LOG_ID_ATTRIBUTES:
            self._find_gaps(log)
        self._find_missing_derived_parts()
        self._check_downloads()
        if version and self._store.read_versioned_manifest()[1] != version:
            self.concurrently_modified = True
            self.faults = [fault for fault in self.faults if fault.path in self.unreadable_paths]

    def get_log_parts(self, log: str) -> list[str]:
        return [path for path in self.id_ranges if path.startswith(f"{log}/")]

    def get_wal_segments(self) -> list[str]:
        """Return the files in wal/ that continue the fetch log. Without a manifest, every file is a candidate."""
        paths = self.get_log_parts("wal")
        if self.manifest.last_fetch_id:
            paths = filter_committed_segments(paths, self.manifest)
        segments, last_id = [], self.get_last_id(self.get_log_parts("fetched_pages"))
        for path in paths:
            if parse_first_id(path) > last_id:
                segments.append(path)
                last_id = self.get_last_id([path])
        return segments

    def get_last_id(self, paths: list[str]) -> int:
        return max((id_range.last for path in paths for id_range in self.id_ranges[path]), default=0)

    def _read_manifest(self) -> tuple[SiteManifest, str | None]:
        try:
            manifest, version = self._store.read_versioned_manifest()
        except DamagedFile as error:
            self.faults.append(FileFault(MANIFEST_PATH, error.reason))
            return SiteManifest(), None
        if manifest.is_repairing:
            self.faults.append(FileFault(MANIFEST_PATH, "shows a repair that has not finished"))
        return manifest, version

    def _verify_file(self, path: str) -> None:
        directory = path.partition("/")[0]
        schema = ASSET_SCHEMAS.get("fetched_pages" if directory == "wal" else directory)
        is_log = directory in (*LOG_ID_ATTRIBUTES, "wal")
        if (is_log or directory in DERIVED_SCHEMAS) and not (
            _PART_PATTERN.fullmatch(path) or _SEGMENT_PATTERN.fullmatch(path)
        ):
            return self._record_unreadable(path, "has an invalid name for a part or log segment")
        ids: list[pa.Array] = []
        try:
            with self._store.open_parquet(path) as parquet:
                if schema and schema.names[0] not in parquet.schema_arrow.names:
                    return self._record_unreadable(path, f"does not have the schema of {directory}")
                for group in range(parquet.num_row_groups):
                    rows = parquet.read_row_group(group, use_threads=False)
                    ids += rows["id"].chunks if is_log else []
        except FileNotFoundError:
            return None  # A concurrent writer deleted the file after the listing.
        except DamagedFile as error:
            return self._record_unreadable(path, error.reason)
        except (pa.ArrowException, UnicodeError) as error:
            return self._record_unreadable(path, f"is damaged ({error})")
        if is_log:
            id_ranges = compute_id_ranges(pa.chunked_array(ids, pa.int64()))
            if not id_ranges or id_ranges[0].first != parse_first_id(path):
                return self._record_unreadable(path, "does not start with the id in its name")
            self.id_ranges[path] = id_ranges
        return None

    def _record_unreadable(self, path: str, message: str) -> None:
        self.unreadable_paths.append(path)
        self.faults.append(FileFault(path, message))

    def _compare_digests(self) -> None:
        for path, expected_digest in self.manifest.file_digests.items():
            try:
                if path not in self.unreadable_paths:
                    with self._store.open_bytes(path) as file:
                        self._store.verify_digest(path, file, expected_digest)
            except DamagedFile as error:
                self.faults.append(FileFault(path, error.reason))
            except FileNotFoundError:
                continue  # A concurrent writer deleted the file after the manifest was read.

    def _find_gaps(self, log: str) -> None:
        paths = self.get_log_parts(log) + (self.get_wal_segments() if log == "fetched_pages" else [])
        committed_id, last_id = getattr(self.manifest, LOG_ID_ATTRIBUTES[log]), 0
        for path in paths:
            if parse_first_id(path) <= last_id:
                self._record_unreadable(path, "repeats ids of the previous part")
                del self.id_ranges[path]
                continue
            last_id = self.get_last_id([path])
            if last_id > committed_id and all(fault.path != MANIFEST_PATH for fault in self.faults):
                self.faults.append(
                    FileFault(path, f"goes past id {committed_id}, the last committed id in {MANIFEST_PATH}")
                )
        marks = (_MARK_PATTERN.fullmatch(path) for path in self._store.list_files("marks"))
        end_ids = [committed_id, *(int(mark[2]) for mark in marks if mark and mark[1] == log)]
        present_ranges = [id_range for path in paths for id_range in self.id_ranges.get(path, ())]
        self.lost_ranges[log] = list(find_gaps([*present_ranges, *self._iter_recorded_losses(log)], end_ids))
        for gap in self.lost_ranges[log]:
            if (path := get_part_path(log, get_id_day(gap.first), gap.first)) not in self.unreadable_paths:
                self.faults.append(FileFault(path, f"is missing, which leaves a gap in the log: {gap}"))

    def _check_downloads(self) -> None:
        recorded_ids = {id_range.first for id_range in self._iter_recorded_losses(DOWNLOADS_DIRECTORY)}
        self.lost_ranges[DOWNLOADS_DIRECTORY] = []
        for row in _iter_download_rows(self._store, self.get_log_parts("fetched_pages") + self.get_wal_segments()):
            if (digest := _hash_file(self._store, row["file"])) == row["body_hash"]:
                continue
            self.lost_download_ids.add(row["id"])
            if row["id"] in recorded_ids:
                continue
            self.lost_ranges[DOWNLOADS_DIRECTORY].append(IdRange(row["id"], row["id"]))
            if digest is None:
                self.faults.append(FileFault(row["file"], "is missing"))
            else:
                self._record_unreadable(row["file"], "does not match its body_hash in the fetch log")

    def _iter_recorded_losses(self, log: str) -> Iterator[IdRange]:
        with suppress(DamagedFile):
            for row in (
                []
                if ACTIONS_PATH in self.unreadable_paths
                else self._store.read_table(ACTIONS_PATH, ACTIONS).to_pylist()
            ):
                if row["action"] == "repair":
                    yield from (IdRange(*id_range) for id_range in orjson.loads(row["argument"]).get(log, ()))

    def _find_missing_derived_parts(self) -> None:
        for log_part in self.get_log_parts("fetched_pages"):
            if str(get_id_day(parse_first_id(log_part))) not in self.manifest.unparsed_days:
                paths = (get_derived_path(asset, log_part) for asset in DERIVED_SCHEMAS)
                self.faults += [FileFault(path, "is missing") for path in paths if path not in self.file_sizes]


def _iter_download_rows(store: SiteStore, log_parts: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the fetch log rows whose body is stored as a separate file."""
    for part in log_parts:
        try:
            batches = store.iter_batches(part, ["id", "file", "body_hash"])
            rows = [row for batch in batches for row in batch.filter(pc.is_valid(batch["file"])).to_pylist()]
        except FileNotFoundError:
            continue  # A concurrent writer deleted the part after the listing.
        yield from rows


def _hash_file(store: SiteStore, path: str) -> str | None:
    hasher = xxhash.xxh3_128()
    try:
        with store.open_bytes(path) as file:
            while chunk := file.read(1 << 20):
                hasher.update(chunk)
    except FileNotFoundError:
        return None
    return hasher.hexdigest()


def _is_data_file(path: str) -> bool:
    directory = path.partition("/")[0]
    is_managed = is_in_partition(path) or directory in (
        *ASSET_SCHEMAS,
        "wal",
        "state",
        "current",
        HANDOVER_DIRECTORY,
        ACTIONS_PATH,
    )
    return is_managed and directory not in (QUARANTINE_DIRECTORY, SHARDS_DIRECTORY) and path.endswith(".parquet")
