"""The whole audit of a store, on one snapshot."""

from sqlalchemy import select

from signerd.audit.chain import Chain
from signerd.audit.controls import JournaledControls
from signerd.audit.findings import Findings
from signerd.audit.payments import check_payments, check_totals
from signerd.store.books import Books
from signerd.store.journal import Head, search_columns
from signerd.store.pages import Progress, pages, unwatched
from signerd.store.tables.core import journal


def verify_store(books: Books, saved: Head | None = None, progress: Progress = unwatched) -> Findings:
    findings = Findings()
    controls = _walk(books, saved, findings, progress)
    # Whatever is compared with a broken journal would differ from it, and bury the cause.
    if findings.ok:
        controls.check(books, findings)
        check_payments(books, findings, progress)
        check_totals(books, findings, progress)
    return findings


def _walk(books: Books, saved: Head | None, findings: Findings, progress: Progress) -> JournaledControls:
    chain, controls, recorded = Chain(findings, saved), JournaledControls(), books.journal.head
    misfiled = Findings()
    for page in pages(books.session, select(journal), journal.c.seq):
        names = page[0]._fields
        for values in page:
            row = dict(zip(names, values, strict=True))
            if entry := chain.add(row["hash"], str(row["entry"])):
                controls.add(entry)
                wanted = search_columns({"at": None, **entry})
                if differing := [name for name, value in wanted.items() if row[name] != value]:
                    message = f"Entry {entry['seq']} is filed under another {', '.join(differing)} than its text has."
                    misfiled.add("entry.misfiled", entry["seq"], message)
        progress("Journal", page[-1].seq, recorded.seq)
    chain.end()
    last = findings.head
    if findings.ok and last.seq < recorded.seq:
        message = f"The journal was cut short: it ends at entry {last.seq}, and the store has written {recorded.seq}."
        findings.add("journal.cut_short", last.seq, message)
    elif findings.ok and last != recorded:
        message = f"The journal ends in {last}, and the store last wrote {recorded}. It was rewritten or added to."
        findings.add("journal.rewritten", last.seq, message)
    if findings.ok:
        findings.problems, findings.unlisted = misfiled.problems, misfiled.unlisted
    return controls
