import pickle

import pyarrow as pa

from crawl_assets.processing.parse_results import ParseBatch, ParseResult, build_asset_table


def test_batch_with_empty_and_chunked_tables_survives_pickling():
    links = build_asset_table("outlinks", [(1, "http://a.test/", [("http://a.test/é", "Café", None, None)] * 3)])
    tables = {
        "outlinks": pa.concat_tables([links, links.slice(1)]),
        "extractions": build_asset_table("extractions", []),
    }
    batch = ParseBatch([ParseResult("hash", b"body")], tables)
    assert pickle.loads(pickle.dumps(batch, protocol=5)) == batch
