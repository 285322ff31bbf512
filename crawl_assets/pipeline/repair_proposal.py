"""The rules that `crawl repair` would write for a held site, for its checks, status and notification."""

from crawl_assets.core.fingerprint import compute_fingerprint
from crawl_assets.pipeline.site_context import SiteContext
from crawl_assets.storage.commit import Transaction
from crawl_assets.storage.lease import Lease
from crawl_assets.storage.manifest import RepairProposal

PROPOSAL_TIMEOUT_SECONDS = 30


def add_repair_proposal(context: SiteContext, lease: Lease) -> None:
    """Add the proposal to the run's report. It is computed once per hold and version of the rules."""
    site, summary, report = context.site, lease.manifest.summary, context.report
    if not (site.settings.records or site.settings.follow):
        return
    fingerprint = compute_fingerprint(summary.get("held_at"), site.fingerprints.records, site.fingerprints.links)
    if (stored := summary.get("repair")) and stored["fingerprint"] == fingerprint:
        report.repair_lines = stored["lines"]
        return
    try:
        # Committed first, so that a search that fails is not repeated by every run.
        lease.commit(Transaction(summary={"repair": RepairProposal(fingerprint=fingerprint, lines=[])}))
        if lines := _compute_lines(context):
            report.repair_lines = lines
            lease.commit(Transaction(summary={"repair": RepairProposal(fingerprint=fingerprint, lines=lines)}))
    except Exception as error:  # The proposal is optional, and the hold must be reported without it.
        cause = site.secrets.redact_text(str(error).strip().rpartition("\n")[2])
        report.notes.append(f"no repair was proposed ({cause}); `crawl repair {site.name}` tries again")


def _compute_lines(context: SiteContext) -> list[str]:
    # Slow to import, and only a held site needs them.
    from crawl_assets.learning.repair.page_history import read_site_sample
    from crawl_assets.learning.repair.proposal import propose_repairs, summarize_repairs

    site = context.site
    sample = read_site_sample(site, context.store)
    # A worker process has a timeout and a memory limit, and its crash does not end the run.
    arguments = ("call_function", PROPOSAL_TIMEOUT_SECONDS, propose_repairs, site.settings, sample)
    broken_rules = context.run_context.worker_pool.submit(lambda worker: worker.call_method(site, *arguments)).result()
    return [site.secrets.redact_text(line) for line in summarize_repairs(site.name, broken_rules)]
