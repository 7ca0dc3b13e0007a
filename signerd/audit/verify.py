"""The whole audit of a store, on one snapshot."""

from signerd.audit import stored_rows
from signerd.audit.archives import Checkpoint, Shelf, check_files
from signerd.audit.hash_chain import Chain, parse_entry
from signerd.audit.payments import check_payments, check_totals
from signerd.audit.registry import JournaledRegistry
from signerd.audit.report import AuditReport
from signerd.core import clock
from signerd.core.archives import checkpoint
from signerd.core.archives.checkpoint import Archive
from signerd.core.store.journal import Head, search_columns
from signerd.core.store.pages import Progress, unwatched
from signerd.core.store.transaction import Transaction


def verify_store(
    tx: Transaction, saved: Head | None = None, progress: Progress = unwatched, shelf: Shelf | None = None
) -> AuditReport:
    known = checkpoint.every(tx)
    if not all(type(cell) is type(blank) for each in known for cell, blank in zip(each, Archive(), strict=True)):
        report = AuditReport()
        report.add("checkpoint.edited", "archives", "The store's list of archives is damaged.")
        return report
    report = AuditReport.after_archives(known)
    try:
        redatings = clock.redatings(tx)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        redatings = []  # the walk names the entry that is damaged
    registry = _walk(tx, saved, redatings, report, progress)
    # Whatever is compared with a broken journal would differ from it, and bury the cause.
    if report.ok:
        registry.check(tx, report)
        # Totals are added up by wallet and by scope, which a damaged registry cannot give.
        sound = report.ok
        check_payments(tx, report, redatings, progress)
        if sound:
            check_totals(tx, report, progress)
    check_files(known, shelf, saved, report, progress, tx if report.ok else None)
    return report


def _walk(
    tx: Transaction, saved: Head | None, redatings: list[clock.Redating], report: AuditReport, progress: Progress
) -> JournaledRegistry:
    chain, registry, recorded = Chain(report, saved), JournaledRegistry(bool(report.archives)), tx.journal.head
    misfiled, archived = AuditReport(), Checkpoint(report.archives)
    for page in stored_rows.row_pages(tx, "journal"):
        for row in page:
            if report.archives and 0 < row["seq"] <= report.after:  # the seal stands for the chain, which has gaps
                archived.seal.add("entries", (row["hash"], row["entry"]))
                entry = parse_entry(str(row["entry"]))
            else:
                entry = chain.add(row["hash"], str(row["entry"]))
            if entry:
                registry.add(entry)
                archived.add(entry)
                wanted = search_columns({"at": None, **entry})
                if redatings and isinstance(wanted["at"], int):
                    wanted["at"] = clock.dated(wanted["at"], entry["seq"], redatings)
                if differing := [name for name, value in wanted.items() if row[name] != value]:
                    message = f"Entry {entry['seq']} is filed under another {', '.join(differing)} than its text has."
                    misfiled.add("entry.misfiled", entry["seq"], message)
        progress("Journal", page[-1]["seq"], recorded.seq)
    chain.end()
    last = report.head
    if report.ok and last.seq < recorded.seq:
        message = f"The journal was cut short: it ends at entry {last.seq}, and the store has written {recorded.seq}."
        report.add("journal.cut_short", last.seq, message)
    elif report.ok and last != recorded:
        message = f"The journal ends in {last}, and the store last wrote {recorded}. It was rewritten or added to."
        report.add("journal.rewritten", last.seq, message)
    if report.ok:
        archived.check(tx, redatings, report)
    if report.ok:
        report.problems, report.unlisted = misfiled.problems, misfiled.unlisted
    return registry
