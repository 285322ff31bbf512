import pytest

from crawl_assets.extract.empty_results import is_empty_result


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"meta": {"totalCount": 0}, "status": "OK", "errors": []}, True),
        ({"nbHits": "0", "query": "tea"}, True),
        ({}, False),
        ({"total": 3}, False),
        ({"total": 0, "error": "quota exceeded"}, False),
        ({"count": 0, "success": False}, False),
        ({"count": 0, "renamed": [{"id": 1}]}, False),
    ],
)
def test_empty_result_needs_zero_count_and_no_error(document, expected):
    assert is_empty_result(document) is expected
