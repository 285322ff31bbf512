import random
from itertools import count

DAY = 86400
RULES = "recrawl: 90d\nrecords: {items: {fields: {name: h1%s}}}"
WITH_PRICE = RULES % ", price: {css: b, type: integer}"


def crawl_history(workspace, serve_site):
    prices = count()
    site = serve_site({"/": lambda _: f"<h1>Lamp</h1><b>{next(prices)}</b>"})
    workspace.write_site(site.url, RULES % "")
    days = []
    for days_ago in (120, 9, 8, 3, 0):
        workspace.clock_offset = -days_ago * DAY
        days.append(workspace.project.get_current_day())
        workspace.run_site()
    workspace.write_site(site.url, WITH_PRICE)
    return site, days


def test_past_days_in_any_order_fill_a_new_field_and_publish_nothing(workspace, serve_site):
    site, days = crawl_history(workspace, serve_site)
    workspace.run_site()
    site.log.clear()
    published = workspace.read_table("items"), workspace.read_table("changes"), workspace.get_store().read_manifest()

    for day in random.Random(1).sample(days[:-1], 4):
        workspace.run_site(day=day)

    assert [row["price"] for row in workspace.read_table("items", history=True)] == [0, 1, 2, 3, 4, 5]
    assert site.log == []
    assert (
        workspace.read_table("items"),
        workspace.read_table("changes"),
        workspace.get_store().read_manifest(),
    ) == published


def test_crawl_backfill_takes_a_few_runs_and_sends_nothing(workspace, serve_site):
    site, days = crawl_history(workspace, serve_site)
    site.log.clear()

    workspace.run_command("backfill", "site", "--from", str(days[2]), "--to", str(days[3]))
    assert [row["price"] for row in workspace.read_table("items", history=True)] == [None, None, 2, 3, None]

    assert "recomputed 10 days" in workspace.run_command("backfill", "site", "--from", str(days[1])).stderr
    assert [row["price"] for row in workspace.read_table("items", history=True)] == [None, 1, 2, 3, 4]
    assert site.log == []


def test_backfill_before_first_crawl_reports_history_range(workspace, serve_site):
    workspace.write_site(serve_site({"/": "ok"}).url)
    workspace.run_site()

    stderr = workspace.run_command("backfill", "site", "--to", "2020-01-01").stderr

    assert "recomputed 0 days in" in stderr and f"its history runs from {workspace.project.get_current_day()}" in stderr


ITEM_RULES = "records: {items: {match: /item, fields: {name: h1, shelf: {carried: shelf}, aisle: {carried: aisle}}}}"
CARRY_RULES = "follow: [{each: p, css: a, carry: {aisle: i}}, {each: li, css: a, carry: {shelf: b}}]\n"


def read_carried_values(workspace, **options):
    return [(row["name"], row["aisle"], row["shelf"]) for row in workspace.read_table("items", **options)]


def test_backfill_carries_values_from_linking_pages_of_that_time(workspace, serve_site):
    site = serve_site({"/": "<p><a href=/list>x</a><i>Kitchen</i>"})
    workspace.write_site(site.url)
    versions, days = [(2, "Cup", "Top"), (1, "Mug", "Top"), (1, "Jug", "Low"), (0, "Pot", "End")], []
    for days_ago, name, shelf in versions:
        workspace.clock_offset = -days_ago * DAY
        days.append(workspace.project.get_current_day())
        # In separate runs, since the order of revisits within a run is not fixed.
        for path, page in (("/list", f"<li><a href=/item>x</a><b>{shelf}</b>"), ("/item", f"<h1>{name}</h1>")):
            site.pages[path] = page
            workspace.run_site(refetch=True)
    workspace.write_site(site.url, CARRY_RULES + ITEM_RULES)
    workspace.run_site()

    workspace.run_site(day=days[1])
    workspace.run_site(day=days[0])
    workspace.run_site(assets=["extractions", "processed_output"], recompute=True)

    assert read_carried_values(workspace, history=True) == [(name, "Kitchen", shelf) for _, name, shelf in versions]


def test_backfilled_seed_metadata_does_not_outlive_its_removal(workspace, serve_site):
    url = serve_site({"/": "<a href=/item>x</a>", "/item": "<h1>Cup</h1>"}).url
    workspace.write_file("site.yaml", ITEM_RULES)
    workspace.write_file("site.csv", f"url\n{url}")
    workspace.clock_offset = -DAY
    yesterday = workspace.project.get_current_day()
    workspace.run_site()
    workspace.clock_offset = 0
    workspace.write_file("site.csv", f"url,aisle\n{url},Garden")
    workspace.run_site()
    workspace.run_site(day=yesterday)
    assert read_carried_values(workspace, history=True) == [("Cup", "Garden", None)]

    workspace.write_file("site.csv", f"url,shelf\n{url},Top")
    workspace.run_site(accept=True)

    assert read_carried_values(workspace) == [("Cup", None, "Top")]
