"""`signerd backup`, `restore`, `store move`, `authority` and `clock`."""

import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from policy.assets import network_name
from policy.quoting import listed
from signerd.admin.credentials import replace_authority
from signerd.admin.writing import act
from signerd.cli.options import DEFAULT_HOME, REPAIR, EncryptToOption, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, progress_bars, require_yes, say, table, warn
from signerd.cli.views import freezes_table, print_spendable
from signerd.core import freezes
from signerd.core.clock import accept_time, live_signatures
from signerd.core.store.clock_watch import ClockWatch
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.text.values import counted, iso

app = typer.Typer()
store = typer.Typer(no_args_is_help=True, help="Move the store into PostgreSQL.")
app.add_typer(store, name="store", rich_help_panel=REPAIR)

_FORGOTTEN = (
    "A backup knows nothing of what came after it: spending, freezes, revoked credentials, removed agents and "
    "operators, rotated keys, a new treasury, newer policies and their serials."
)
_CUSTOMERS = (
    "The customers of {} are as they were at the backup, too. Have the gateway set again each one that it has added, "
    "changed or stopped since. What they spent since counts for no customer until you run: signerd payments assign"
)
_ROTATIONS = (
    "If you rotated a key after the backup, repeat that first: signerd agent rotate NAME --key KEY. Otherwise the "
    "agent pays from its old wallet, where a request id that the new one has paid can be paid again."
)


@app.command(rich_help_panel=REPAIR)
def backup(
    file: Annotated[Path, typer.Argument(help="A new file, or a folder to put a dated one in.")],
    encrypt_to: EncryptToOption = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Copy the store, signerd.toml and the certificate authority into one file. The daemon may be running."""
    from signerd.backup.save import save_backup

    if file.is_dir():
        file /= time.strftime("signerd-%Y%m%dT%H%M%SZ.backup", time.gmtime()) + (".age" if encrypt_to else "")
    with progress_bars() as progress:
        saved = save_backup(Home(home), file, operator(), progress, encrypt_to or ())
    if as_json:
        print_json({"file": str(file), "head": str(saved.head), "payments": saved.audit.payments, "ok": saved.audit.ok})
    else:
        say(f"Wrote {file}, up to the head {saved.head}")
        care = "Only a recipient's secret key opens it" if encrypt_to else "Keep it secret: it has the authority's key"
        say(f"{care}. It has no device keys and no PIN, so back those up separately.")
    for warning in saved.warnings:
        warn(warning)
    if not saved.audit.ok:
        first = saved.audit.problems[0].message
        raise SignerdError(
            f"The backup was kept, but it fails its audit. {first} Check the store: signerd audit verify"
        )


@app.command(rich_help_panel=REPAIR)
def restore(
    what: Annotated[str, typer.Argument(metavar="FILE | confirm", help="A backup, or the word confirm.")],
    location: Annotated[
        str | None,
        typer.Option("--store", metavar="LOCATION", help="Restore into an empty PostgreSQL database, or a new file."),
    ] = None,
    identity: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The age or SSH secret key that opens an encrypted backup.")
    ] = None,
    files_only: Annotated[
        bool, typer.Option("--files-only", help="Restore only the files, and keep the store as it is.")
    ] = False,
    no_audit: Annotated[
        bool, typer.Option("--no-audit", help="Restore the backup even if it fails its audit.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With confirm: do not ask.")] = False,
    no_wait: Annotated[
        bool,
        typer.Option("--no-wait", help="With confirm: resume now. A purchase made after the backup may be paid again."),
    ] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Replace the store with a backup. Signing stays frozen until you check it with `restore confirm`."""
    from signerd.admin.rotation import forgotten
    from signerd.backup.restore import restore_backup, restore_files

    folder = Home(home)
    if location is not None and (files_only or what == "confirm" or not location.strip()):
        raise SignerdError("--store needs a path or a URL, and cannot be used with --files-only or confirm.")
    if what == "confirm":
        _confirm(folder, yes, no_wait)
        return
    if files_only:
        written = restore_files(folder, Path(what), identity)
        say(f"Wrote {_names(written)} in {folder.path}." if written else f"{folder.path} lacks none of the files.")
        return
    with progress_bars() as progress:
        done = restore_backup(
            folder, Path(what), operator(), location and location.strip(), not no_audit, progress, identity
        )
    say(f"Restored {done.signer} as of {iso(done.at)} into {done.store}. Everything is frozen. No task is open.")
    for kept in done.kept:
        say(f"The store that it replaces is kept: {kept}")
    if done.written:
        say(f"Wrote {_names(done.written)} in {folder.path}.")
    if folder.settings_file in done.written:
        say("Device keys and PINs are not in a backup. Put them back, check the paths in signerd.toml: signerd doctor")
    say(f"{_FORGOTTEN} {_ROTATIONS}\n\nNext, after restarting the console if one runs:")
    with closing(folder.open_store(lenient=True)) as opened, opened.read() as tx:
        for command in forgotten(folder, tx):
            say(f"  {command}")
    say("  signerd reconcile          counts what was spent since, if there is a chain node\n  signerd restore confirm")
    for warning in done.warnings:
        warn(warning)


@store.command()
def move(
    url: Annotated[str, typer.Argument(help="The URL of an empty PostgreSQL database.")],
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Move the SQLite store into PostgreSQL, with its journal intact. Stop the daemon first."""
    from signerd.backup.move import move_store

    with progress_bars() as progress:
        moved = move_store(Home(home), url.strip(), operator(), progress)
    say(f"The store is now {moved.store}, and signerd.toml says so. Its journal goes on from {moved.head}")
    say(f"The SQLite file can no longer sign, and is kept: {moved.kept}\nStart the daemon, and restart any console.")


def _confirm(home: Home, yes: bool, no_wait: bool) -> None:
    from signerd.admin.rotation import forgotten
    from signerd.core.copies import confirm, require_chains_read, require_unconfirmed, what_to_confirm
    from signerd.settings.chain import by_chain_id

    with closing(home.open_store(lenient=True)) as opened:
        with opened.read() as tx:
            require_unconfirmed(tx)
            if commands := "".join(f"\n  {each}" for each in forgotten(home, tx)):
                lost = (
                    "The backup lacks keys that were made since, so a request id could be paid again from an old one."
                )
                if not no_wait:
                    raise SignerdError(f"Still frozen. {lost} Run these, or accept that with --no-wait:{commands}")
                warn(f"{lost} To take them up again:{commands}")
            if not no_wait:
                require_chains_read(tx, by_chain_id(home.settings().chains))
            _show(tx)
            shown, drift = what_to_confirm(tx), home.drift(tx)
        if drift:
            warn(drift)
        if not yes:
            require_yes("Is all of this still right?", "Still frozen. To confirm without being asked, add --yes.")
        act(opened, operator(), confirm, shown)
        with opened.read() as tx:
            others = freezes.listed(tx)
    say("Confirmed. " + ("These freezes stay:" if others else "Nothing is frozen now."))
    if others:
        freezes_table(opened, others)


def _show(tx: Transaction) -> None:
    from signerd.chain.balances import lag
    from signerd.core.accounts import credential_state
    from signerd.core.operators import operators

    policy = tx.stored_policy()
    serial = "" if policy.serial is None else f", serial {policy.serial}"
    say(f"Policy {policy.hash[:12]}{serial}, applied at {iso(policy.at)}:")
    say("".join(f"  {line.expandtabs()}\n" for line in policy.text.strip().splitlines()))
    valid = [each for each in tx.registry.credentials.values() if credential_state(tx, each) == "valid"]
    say(f"{counted(len(valid), 'valid credential')}. To end one: signerd credential revoke ID")
    if valid:
        rows = (
            [c.id, iso(c.at), " ".join([*sorted(c.agents), *["(guard)"] * c.guard, *["(viewer)"] * c.viewer])]
            for c in valid
        )
        table(["id", "issued", "agents"], rows)
    people = [each for each in operators(tx) if each.removed_at is None]
    say(f"\n{counted(len(people), 'console operator')}. To remove one: signerd operator remove NAME")
    if people:
        table(["name", "role", "added"], ([each.name, each.role, iso(each.at)] for each in people))
    say(f"\n{_ROTATIONS} These are the wallets that the backup knows:")
    paying = (each for each in tx.registry.accounts.values() if each.removed_at is None)
    treasury = [["(treasury)", tx.registry.treasury]] if tx.registry.treasury else []
    table(["agent", "wallet"], [*([each.name, each.wallet.address] for each in paying), *treasury])
    say(f"\n{_FORGOTTEN} Do those again first. Later spending counts only after `signerd reconcile` has found it.")
    usable = tx.counting_policy
    if gateways := [each.name for each in (usable.agents.values() if usable else ()) if each.customers]:
        say(_CUSTOMERS.format(listed(gateways)))
    for chain_id, seconds in lag(tx).items():
        say(f"On {network_name(chain_id)}, spending is counted up to {iso(tx.wall - seconds * 1000)}.")


def _names(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths)


authority = typer.Typer(no_args_is_help=True, help="Make or replace the certificate authority.")
app.add_typer(authority, name="authority", rich_help_panel=REPAIR)


@authority.command()
def create(folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where ca.pem and ca.key go.")]) -> None:
    """Make a certificate authority for a new signer's replicas. A single daemon gets one from `init`."""
    from signerd.admin.first_run import create_shared_authority

    signer_id = create_shared_authority(folder)
    say(f"Wrote ca.pem and ca.key in {folder}, for {signer_id}. Keep ca.key secret.")
    say("Mount both beside signerd.toml, then run in each replica: signerd init --from FOLDER")


@authority.command()
def replace(
    yes: Annotated[bool, typer.Option("--yes", help="Go ahead. Every agent then needs a new credential.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Replace the certificate authority after ca.key has leaked, been lost or expired. Every credential is revoked."""
    folder = Home(home)
    folder.settings()  # a wrong --home is said first
    if not yes:
        raise SignerdError("This cuts off every agent until it has a new credential. To go ahead, add --yes.")
    revoked = replace_authority(folder, operator())
    say(
        f"Made a new authority, and revoked {counted(revoked, 'credential')}. Keys and budgets are as they were.\n\n"
        "Next:\n  copy ca.pem and ca.key to any other replica\n  restart every daemon and console\n"
        "  signerd credential issue AGENT --out FILE"
    )


clock = typer.Typer(no_args_is_help=True, help="Resume signing after the clock has jumped.")
app.add_typer(clock, name="clock", rich_help_panel=REPAIR)


@clock.command()
def accept(home: HomeOption = DEFAULT_HOME) -> None:
    """Trust the clock, and resume signing. Budgets depend on it, so check `date` first."""
    store = Home(home).open_store()
    accepted = act(store, operator(), accept_time, ClockWatch.of_this_host())
    say(f"Accepted {iso(accepted.at)} as the time.")
    if accepted.redated:
        say(f"A wrong clock had dated {counted(accepted.redated, 'payment')}. Budgets now go by the corrected dates.")
    with store.read() as tx:
        print_spendable(live_signatures(tx))
