"""A replay's report, as text and as JSON."""

from typing import Any, get_args

from policy.model import Policy, buyer
from policy.money import format_money
from policy.quoting import printable
from signerd.cli.output import say, table
from signerd.drafting.replay.report import Change, Outcome, Report, Result, Sums
from signerd.queries import archived
from signerd.text.values import counted, iso


def report_json(report: Report, draft: Policy, since: int) -> dict[str, Any]:
    return {
        "policy_hash": draft.hash,
        "currency": draft.currency,
        "since": iso(since),
        "archived_before": archived.stamp(report.gap),
        "requests": report.requests,
        "changed": report.counts.total(),
        "kept": report.kept,
        "counted": report.counted,
        "spared": report.spared,
        "agents": [
            {"agent": agent, "was": _sums(report.was[agent]), "now": _sums(report.now[agent])}
            for agent in sorted(report.was)
        ],
        "causes": [
            {**cause._asdict(), "requests": count, "cost": format_money(report.costs[cause])}
            for cause, count in report.counts.most_common()
        ],
        "changes": [_change(change) for change in report.changes],
    }


def print_report(report: Report, draft: Policy, since: int) -> None:
    found = report_json(report, draft, since)
    if before := found["archived_before"]:
        say(archived.notice(before, "are not replayed. Budgets count them, but rules on rates and repeats may not"))
    if not report.requests:
        say(f"No request was recorded since {iso(since)}. Look further back with --since.")
        return
    verdicts = counted(found["changed"], "verdict") if found["changed"] else "no verdict"
    say(f"Of {counted(report.requests, 'request')} since {iso(since)}, {verdicts} would change.\n")
    table(
        ["agent", *get_args(Result), f"spent ({draft.currency})"],
        ([row["agent"], *map(_arrow, row["was"].values(), row["now"].values())] for row in found["agents"]),
    )
    if found["causes"]:
        say()
        table(["agent", "was", "now", "rule", "requests", "cost"], ([*cause.values()] for cause in found["causes"]))
    for change in found["changes"]:
        was, now = change["was"], change["now"]
        what = printable(f"{change['method']} {change['origin']}{change['path']}", 200)
        say(f"\n{change['at']}  {buyer(change['agent'], change['customer'])}  {change['cost']}  {what}")
        say(f"  {was['result']} -> {now['result']}: {printable(now['message'] or 'It was: ' + was['message'], 400)}")
    notes = []
    if unlisted := found["changed"] - len(report.changes):
        notes.append(f"Not listed: {counted(unlisted, 'more change')}. Raise --limit to see them.")
    if report.spared:
        notes.append(f"Left out: {counted(report.spared, 'later attempt')} at what the draft would have signed.")
    if report.kept:
        notes.append(
            f"Kept as they were: {counted(report.kept, 'denial')} that no policy decides, such as by a freeze."
        )
    if report.counted:
        notes.append(f"Not replayed: {counted(report.counted, 'repeated denial')} that the journal only counts.")
    if any(cause.now == "held" for cause in report.counts):
        notes.append("What is newly held is counted as not spent, since nobody knows what a person would have said.")
    if len(report.policies) > 1:
        notes.append(f"{len(report.policies)} policies were in force in that time. The draft stands in for them all.")
    if notes:
        say("\n" + "\n".join(notes))


def _sums(sums: Sums) -> dict[str, Any]:
    return {**{result: sums.requests[result] for result in get_args(Result)}, "spent": format_money(sums.spent)}


def _arrow(was: object, now: object) -> str:
    return str(was) if was == now else f"{was} -> {now}"


def _change(change: Change) -> dict[str, Any]:
    entry = change.entry
    return {
        "seq": entry["seq"],
        "at": iso(entry["at"]),
        **{name: entry[name] for name in ("agent", "request_id", "origin", "method", "path", "payee")},
        "customer": entry.get("customer"),
        "cost": format_money(change.cost),
        "was": _outcome(change.was),
        "now": _outcome(change.now),
    }


def _outcome(outcome: Outcome) -> dict[str, str]:
    return {"result": outcome.result, "tag": outcome.tag, "message": outcome.message}
