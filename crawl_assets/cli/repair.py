"""`crawl repair`: the rules that stopped working, and the diff that replaces them."""

import difflib

from crawl_assets.cli.terminal import print_message, print_output
from crawl_assets.config.diagnostics import format_path
from crawl_assets.config.project import Project
from crawl_assets.config.site_files import get_tests_directory
from crawl_assets.core.formatters import format_count
from crawl_assets.learning.repair.page_history import SiteSample, read_site_sample
from crawl_assets.learning.repair.proposal import SiteFileEditor, propose_repairs
from crawl_assets.learning.yaml_editing import YamlDocument


def repair_site(project: Project, name: str, *, apply: bool) -> None:
    site = project.load_site(name)
    if not (site.settings.records or site.settings.follow):
        print_message(f"{site.name} has no `records` or `follow` rules to repair; hooks are not examined.")
        return
    sample = read_site_sample(site, project.get_site_store(site.name).find_sample_store())
    broken_rules = propose_repairs(site.settings, sample)
    if not broken_rules:
        print_message(_describe_working_site(site.name, sample))
        return
    for rule in broken_rules:
        result = f"the new rule {rule.evidence}" if rule.new_source else "no rule is certain enough, so it is unchanged"
        print_output(site.secrets.redact_text(f"{rule.name} {rule.problem}\n  {result}"))
    editor = SiteFileEditor(project.seeds_directory, site.name, site.settings)
    editor.add_replacements(broken_rules)
    for document in editor.documents.values():
        print_output(site.secrets.redact_text(f"\n{_format_diff(document)}\n"))
    for setting, path in editor.overridden_files.items():
        print_message(f"{setting} is in {format_path(path)}, which other sites may use: only {site.name} overrides it.")
    if not editor.documents:
        print_message(f"Nothing is proposed. `crawl try {site.name} URL` shows what the rules find on a page.")
    elif not apply:
        print_message(f"No file was changed. `crawl repair {site.name} --apply` writes this.")
    else:
        for document in editor.documents.values():
            document.save()
        paths = ", ".join(map(format_path, editor.documents))
        print_message(f"Wrote {paths}. `crawl run {site.name}` updates the tables from the stored pages.")
        if unrepaired_names := [rule.name for rule in broken_rules if not rule.new_source]:
            print_message(f"Before that, fix by hand what is still broken: {', '.join(unrepaired_names)}.")
        if get_tests_directory(project.seeds_directory, site.name).is_dir():
            print_message(f"After the run, `crawl test {site.name} --update` replaces saved pages of the old design.")


def _describe_working_site(name: str, sample: SiteSample) -> str:
    if compared_count := sum(bool(history.earlier) for history in sample.histories):
        return f"{name}: no rule has stopped working on the {format_count(compared_count, 'changed page')} examined."
    return f"{name}: no page has an earlier body to compare with. `crawl learn` writes rules from example values."


def _format_diff(document: YamlDocument) -> str:
    path = format_path(document.path)
    old_lines, new_lines = document.original_text.splitlines(), document.text.splitlines()
    return "\n".join(difflib.unified_diff(old_lines, new_lines, path, path, n=1, lineterm=""))
