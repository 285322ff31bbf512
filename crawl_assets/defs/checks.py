"""The asset checks, which show the health issues in a run's report."""

from collections.abc import Iterator

import dagster as dg

from crawl_assets.pipeline.run_report import RunReport

_DESCRIPTIONS = {
    "fetched_pages": {"seeds_readable": "At least one seed could be read. If none could, the run fails."},
    "changes": {
        "row_count": "No table has lost its rows. A significant drop holds the publication.",
        "fill_rate": "No field has become empty. A significant drop holds the publication.",
        "conversions": "Every value could be converted to its field's type.",
        "error_rate": "Failed pages leave no table incomplete, and are no more than at the last publication.",
    },
}


def build_check_specs(key: dg.AssetKey, partitions: dg.PartitionsDefinition) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(name, asset=key, description=description, partitions_def=partitions)
        for name, description in _DESCRIPTIONS.get(key.path[-1], {}).items()
    ]


def build_check_results(context: dg.AssetExecutionContext, report: RunReport) -> Iterator[dg.AssetCheckResult]:
    for key in sorted(context.selected_asset_check_keys):
        issues = [(str(issue), issue.is_error) for issue in report.health_issues if issue.check == key.name]
        if key.name == "seeds_readable" and report.seed_error:
            issues = [(report.seed_error, True)]
        metadata = {f"issue {number}": text for number, (text, _) in enumerate(issues, 1)}
        if report.repair_lines and any(is_error for _, is_error in issues):
            metadata["proposed repair"] = "\n".join(report.repair_lines)
        yield dg.AssetCheckResult(
            check_name=key.name,
            passed=not issues,
            severity=dg.AssetCheckSeverity.ERROR
            if any(is_error for _, is_error in issues)
            else dg.AssetCheckSeverity.WARN,
            # A description would be rendered as Markdown, and these messages quote pages.
            metadata={name: dg.MetadataValue.text(text) for name, text in metadata.items()},
        )
