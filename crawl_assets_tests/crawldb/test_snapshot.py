from contextlib import closing
from random import Random

from crawl_assets.crawldb.database import CrawlDb
from crawl_assets.crawldb.snapshot import SCHEMA, SNAPSHOT_PATH, load_snapshot, serialize_snapshot
from crawl_assets.crawldb.url_record import FetchReason
from crawl_assets.storage.temporary_parts import TemporaryParts


def get_adjacency_lists(crawl_db):
    return {url_record.request: [link.request for link in url_record.links] for url_record in crawl_db}


def test_links_round_trip_after_adding_and_removing_records(workspace):
    random, store, crawl_db = Random(3), workspace.get_store(), CrawlDb()
    with closing(TemporaryParts(workspace.path)) as temporary_parts:
        for iteration in range(6):
            new_records = [crawl_db.get_or_create(f"http://site.test/{iteration}/{number}") for number in range(3000)]
            url_records = list(crawl_db)
            for url_record in random.sample(url_records, 500) + new_records[::2]:
                url_record.links = random.sample(url_records, random.randrange(4))
            if iteration % 2:
                crawl_db.remove_records(
                    sorted(set(url_records).difference(*(url_record.links for url_record in url_records)), key=repr)[
                        ::10
                    ]
                )
            expected = get_adjacency_lists(crawl_db)

            store.put_file(temporary_parts.write_part(SCHEMA, serialize_snapshot(crawl_db)).path, SNAPSHOT_PATH)
            crawl_db = load_snapshot(store)

            assert get_adjacency_lists(crawl_db) == expected


def test_due_reason_is_stored_as_text_in_the_owed_column(workspace):
    store, crawl_db = workspace.get_store(), CrawlDb()
    crawl_db.get_or_create("http://site.test/lost").due_reason = FetchReason.BODY_LOST
    crawl_db.get_or_create("http://site.test/other")
    with closing(TemporaryParts(workspace.path)) as temporary_parts:
        store.put_file(temporary_parts.write_part(SCHEMA, serialize_snapshot(crawl_db)).path, SNAPSHOT_PATH)

    assert store.read_table(SNAPSHOT_PATH, SCHEMA)["owed"].to_pylist() == ["its body was lost", None]
    assert load_snapshot(store).get_or_create("http://site.test/lost").due_reason is FetchReason.BODY_LOST
