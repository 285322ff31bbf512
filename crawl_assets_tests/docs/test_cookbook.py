"""Runs each cookbook recipe against a mock site, before and after the site changes."""

import shutil
from datetime import UTC, datetime

import pytest

from crawl_assets_tests.docs import examples
from crawl_assets_tests.docs.cookbook_sites import PROJECT_FILE_STEMS, SITES

PAGE = "cookbook.md"


class RecipeRunner:
    def __init__(self, workspace, serve_site, name):
        self.workspace, self.name, self.site = workspace, name, SITES[name]()
        self.server = serve_site({"*": self.site})
        examples.install_site_files(workspace, PAGE, self.server, name)

    def edit_file(self, old, new, extension="yaml"):
        examples.edit_site_file(self.workspace, f"{self.name}.{extension}", old, new)

    def run_crawl(self, **options):
        """Crawl and return {key: change type} for this run."""
        since = datetime.fromtimestamp(self.workspace.project.clock(), UTC)
        self.server.log.clear()
        self.report = self.workspace.run_site(self.name, **options)
        assert not self.report.is_held, self.report.health_issues
        return {row["key"]: row["change"] for row in self.workspace.read_table("changes", self.name, since=since)}

    def read_rows(self, table=None):
        return self.workspace.read_table(table or {"timetable": "classes"}.get(self.name, self.name), self.name)

    def read_column(self, name):
        return [row[name] for row in self.read_rows()]


@pytest.fixture
def make_runner(workspace, serve_site):
    workspace.write_file("_defaults.yaml", "delay: 0\nmax_pages: 40")  # Bounds infinite pagination.
    return lambda name: RecipeRunner(workspace, serve_site, name)


def test_every_recipe_has_a_site():
    stems = {block.file_name.partition(".")[0] for block in examples.parse_blocks(PAGE) if block.file_name}
    assert stems == {*SITES, *PROJECT_FILE_STEMS}


@pytest.mark.parametrize("name", SITES)
def test_recipe_yields_documented_rows_and_is_idempotent(make_runner, name):
    if name == "recipes" and not shutil.which("chromium"):
        pytest.skip("apt-get install chromium")
    runner = make_runner(name)
    assert set(runner.run_crawl().values()) == {"added"}
    assert (runner.report.health_issues, runner.report.notes, runner.report.stats.failed_count) == ([], [], 0)
    expected_rows = examples.parse_expected_rows(PAGE, name, runner.server)
    rows = [{column: examples.format_cell(row[column]) for column in expected_rows[0]} for row in runner.read_rows()]
    assert [row for row in expected_rows if row not in rows] == [], rows
    assert runner.run_crawl(refetch=True) == {}


@pytest.mark.parametrize("refetch", [False, True], ids=["detail not due", "detail returns 304"])
def test_carried_value_updates_record_of_unchanged_page(make_runner, refetch):
    courses = make_runner("courses")
    courses.run_crawl()
    courses.site.subjects["C3"] = "Logic"
    assert courses.run_crawl(refetch=refetch) == {"C3": "changed"}
    assert courses.read_column("subject") == ["Maths", "Physics", "Logic", "Art", "Art"]
    requests = [request for request in courses.server.log if request.path == "/course/C3"]
    assert ["If-None-Match" in request.headers for request in requests] == [True] * refetch
    courses.site.subjects["C3"] = "Maths"
    assert courses.run_crawl() == {"C3": "changed"}
    assert courses.read_column("subject")[2] == "Maths"


def test_shorter_list_removes_only_unlinked_record(make_runner):
    courses = make_runner("courses")
    courses.run_crawl()
    del courses.site.subjects["C2"]
    assert courses.run_crawl() == {"C2": "removed"}
    assert courses.server.paths == ["/courses", "/courses?page=2"] * 2  # A second read confirms the removal.
    courses.site.subjects |= {"C2": "Physics", "C6": "Art"}
    assert courses.run_crawl() == {"C2": "added", "C6": "added"}


@pytest.mark.parametrize("repeats_last", [False, True])
@pytest.mark.parametrize("rule", ["{count: page}", "{count: page, each: .course}", "{match: /courses, count: page}"])
def test_numbered_pagination_of_links_terminates(make_runner, rule, repeats_last):
    courses = make_runner("courses")
    courses.edit_file("a.next", rule)
    courses.site.repeats_last = repeats_last
    expected_paths = ["/courses", "/courses?page=2", "/courses?page=3", "/courses?page=4"]
    assert len(courses.run_crawl()) == 5
    assert [path for path in courses.server.paths if "/course/" not in path] == expected_paths
    assert courses.run_crawl() == {}
    assert courses.server.paths == expected_paths


def test_sitemap_change_adds_and_removes_records(make_runner):
    stores = make_runner("stores")
    stores.run_crawl()
    assert sorted(stores.server.paths) == ["/sitemap.xml", "/stores/1", "/stores/2"]
    stores.site.stores["/stores/3"] = stores.site.stores.pop("/stores/1")
    base = stores.server.url
    assert stores.run_crawl(refetch=True) == {f"{base}/stores/1": "removed", f"{base}/stores/3": "added"}


@pytest.mark.parametrize("repeats_last", [False, True])
@pytest.mark.parametrize("encoding", ["json", "form"])
def test_post_pagination_tracks_result_count(make_runner, encoding, repeats_last):
    permits = make_runner("permits")
    permits.edit_file("json: {status", f"{encoding}: {{status")
    permits.site.repeats_last = repeats_last
    assert len(permits.run_crawl()) == 5
    assert len(permits.server.paths) == 4
    permits.site.ids = [2, 3, 4, 5]
    assert permits.run_crawl() == {"1": "removed"}
    assert len(permits.server.paths) == 2 * 3  # A second read confirms the removal.
    permits.site.ids = [2, 3, 4, 5, 6, 7, 8]
    assert permits.run_crawl() == dict.fromkeys("678", "added")
    assert len(permits.server.paths) == 5


def test_pagination_resumes_past_formerly_duplicate_page(make_runner):
    permits = make_runner("permits")
    permits.site.ids, permits.site.repeats_last = [1, 2, 3, 4], True
    permits.run_crawl()
    permits.site.ids = [1, 2, 8, 9, 3, 4, 5]
    assert permits.run_crawl() == dict.fromkeys("589", "added")


def test_expired_cursors_are_not_reused(make_runner):
    jobs = make_runner("jobs")
    jobs.run_crawl()
    del jobs.site.titles[1]
    jobs.site.titles[4] = "Captain"
    jobs.workspace.clock_offset = 3 * 86400
    assert jobs.run_crawl() == {"J1": "removed", "J4": "changed"}
    assert jobs.run_crawl(refetch=True) == {}
    assert (jobs.site.stale_cursor_count, len(jobs.server.paths), len(jobs.read_rows("urls"))) == (0, 2, 2)


def test_pagination_error_removes_no_records(make_runner):
    jobs = make_runner("jobs")
    jobs.run_crawl()
    jobs.site.failing_page = 2
    assert jobs.run_crawl() == jobs.run_crawl() == {}
    assert len(jobs.read_rows()) == 5
    jobs.site.failing_page = None
    del jobs.site.titles[5]
    assert jobs.run_crawl() == {"J5": "removed"}
    assert jobs.site.stale_cursor_count == 0


def test_feed_populates_two_tables(make_runner):
    variants = make_runner("variants")
    variants.run_crawl()
    [cup] = variants.read_rows("products")
    assert (cup["link"], cup["description"]) == (f"{variants.server.url}/products/cup", "A **fine** cup")
    variants.site.variants[0]["price"] = "13.00"
    variants.site.variants.reverse()
    assert variants.run_crawl() == {"CUP-L": "changed"}


def test_missing_script_preserves_records(make_runner):
    flats = make_runner("flats")
    flats.run_crawl()
    flats.site.blocked = True
    assert flats.run_crawl() == {}
    assert "no list at props.pageProps.flats" in flats.read_rows("urls")[0]["reason"]
    flats.site.blocked = False
    assert flats.run_crawl() == {}
    assert flats.report.stats.failed_count == 0


def test_keep_forever_retains_delisted_records(make_runner):
    meetings = make_runner("meetings")
    meetings.run_crawl()
    meetings.site.cells[0] = "<td>Water<td>July 9, 2024<td>noon"
    assert meetings.run_crawl() == {'["Water","2024-07-09T17:00:00Z"]': "added"}
    assert len(meetings.read_rows()) == 3


def test_send_posts_once_per_item(make_runner):
    dealers = make_runner("dealers")
    dealers.run_crawl()
    bodies = sorted(request.body for request in dealers.server.log if request.method == "POST")
    assert bodies == [b'{"dealerId": 1, "lang": "en"}', b'{"dealerId": 2, "lang": "en"}']
    dealers.site.regions = {2: "West", 3: "East"}
    assert dealers.run_crawl(refetch=True) == {"1": "removed", "2": "changed", "3": "added"}


def test_follow_secret_is_sent_but_not_stored(make_runner):
    dealers = make_runner("dealers")
    dealers.workspace.environ["CARS_KEY"] = "hunter2hunter2"
    dealers.edit_file("lang: en", "key: '${CARS_KEY}'")
    dealers.edit_file("template: /api/detail", "template: '/api/detail?key=${CARS_KEY}'")
    assert len(dealers.run_crawl()) == 2
    last = dealers.server.log[-1]
    assert (last.path, b'"key": "hunter2hunter2"' in last.body) == ("/api/detail?key=hunter2hunter2", True)
    assert "hunter2" not in str(dealers.workspace.read_partition("fetched_pages", "dealers"))


def test_hook_edit_reparses_stored_bodies(make_runner):
    timetable = make_runner("timetable")
    timetable.run_crawl()
    timetable.edit_file("str.title()", "str.upper()", "py")
    assert list(timetable.run_crawl().values()) == ["changed"] * 3
    assert timetable.read_column("name") == ["MORNING YOGA", "BOXING", "SPINNING"]
    assert timetable.server.paths == ["/week/1"]
    assert {row["cause"] for row in timetable.read_rows("changes")[3:]} == {"rules"}


def test_hook_exception_affects_one_page_until_fixed(make_runner):
    timetable = make_runner("timetable")
    timetable.run_crawl()
    timetable.site.second_week = "<tr><th>2024/06/10<td>09:00<td>rowing"
    assert timetable.run_crawl(refetch=True) == {}
    assert timetable.read_column("name")[2] == "Spinning"
    messages = "\n".join(map(str, timetable.report.health_issues))
    assert f"{timetable.server.url}/week/2" in messages
    assert 'timetable.py", line 16, in extract' in messages
    timetable.edit_file("heading.text()", "heading.text().replace('/', '-')", "py")
    assert timetable.run_crawl() == {'["2024-06-10","09:00"]': "changed"}
    assert (timetable.read_column("name")[2], timetable.report.health_issues) == ("Rowing", [])
