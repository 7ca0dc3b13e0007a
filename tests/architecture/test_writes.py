"""Code outside the core cannot write the core's tables, except through its doors.

A door is a function of the core that asks its actor for a right, identifies its caller, or is listed here. This reads
the source, so it catches mistakes. It is no defence against code that hides what it does.
"""

import ast
from dataclasses import fields
from functools import cache
from pathlib import Path

import pytest

from signerd.core.store.transaction import State

ROOT = Path(__file__).parents[2]
CORE = "signerd.core."
ROOMS_TABLES = f"{CORE}store.tables.rooms."

# The doors at which nobody acts but signerd.
DOORS = {
    # Requests, which the gate authenticates in each of its transactions, and a console's sign-in.
    "gate.gate": {"Gate"},
    "gate.tries": {"keep_working"},
    "gate.own_tasks": {"close_task"},
    "operators": {"sign_in", "use_link"},
    # What a node has shown.
    "evidence": {"apply_event", "expire", "warn_of", "warn_of_fall", "enter_difference"},
    "holdings": {"add", "mark_read", "mark_checked", "save_node_state", "forget_nodes"},
    "balances": {"save", "set_pace", "tell_low"},
    "covers": {"save", "doubt"},
    "forgotten_purchases": {"save"},
    "outside": {"suspect"},
    # A daemon's heartbeat.
    "upkeep": {"beat", "void_orphans", "stop"},
    "daemons": {"show_safeguards", "withdraw_safeguards", "give_up"},
    # Whole stores.
    "store.transaction": {"Store"},
    "store.schema": {"create_filled", "make_current"},
    "store.copying": {"copied", "pack_files", "drop_files"},
}
# Only here does an actor get a role that the store has not given it.
MAY_NAME_A_SHELL = {"signerd.cli.options"}

# Their SQL only begins and ends transactions.
_DATABASES = {f"{CORE}store.{name}" for name in ("database", "sqlite", "postgres", "working_copy")}
_VERBS = ("insert", "update", "delete")
_STATEMENTS = (*_VERBS, *map(str.capitalize, _VERBS))
_RAW_SQL = ("text", "table", "Table", "DDL", "create_engine")
_WRITING_METHODS = ("record", "registry_changed", "journal.append", "exec_driver_sql", "session.command")
_WRITING_METHODS += tuple(f"totals.{name}" for name in ("change", "forget", "drop", "follow", "known"))
# What a transaction and its store hold in memory, and a decision reads.
_STATE = ("tx.now", "tx.wall", "journal.head", "totals.known", *(f"state.{field.name}" for field in fields(State)))
_STATE += tuple(f"store.{name}" for name in ("registry", "mandate", "lenient", "clock", "watch"))


def _is_sqlalchemy(name, lasts):
    """From whichever of its modules, since each dialect has its own `insert`."""
    return name.startswith("sqlalchemy.") and name.rpartition(".")[2] in lasts


class Source:
    def __init__(self, module, text):
        self.module, self.tree = module, ast.parse(text)
        self.tops = {name: node for node in self.tree.body for name in _defined_by(node)}
        self._names = {name: f"{module}.{name}" for name in self.tops}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for each in node.names:
                    whole = f"{node.module}.{each.name}" if isinstance(node, ast.ImportFrom) else each.name
                    self._names[each.asname or each.name] = whole
                    if isinstance(node, ast.Import) and not each.asname:
                        package = each.name.partition(".")[0]
                        self._names[package] = package

    def name_of(self, node):
        """In full, or nothing if it is neither imported nor defined at the top."""
        if isinstance(node, ast.Attribute) and (above := self.name_of(node.value)):
            return self._names.get(ast.unparse(node), f"{above}.{node.attr}")
        return self._names.get(node.id, "") if isinstance(node, ast.Name) else ""

    def goes_round_the_api(self, node):
        """Whether it is a low-level call on a transaction, or sets part of its state."""
        if not isinstance(node, ast.Attribute) or self.name_of(node):
            return False
        ends = _STATE if isinstance(node.ctx, ast.Store) else (*_WRITING_METHODS, "tx.save", "copy.save")
        return f".{ast.unparse(node)}".endswith(tuple(f"{before}{end}" for end in ends for before in "._"))

    def writes_by_method(self, node):
        """As in `table.delete()`. Unlike a dictionary's `update` or a list's `insert`, these take no argument."""
        is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        if not is_method or node.func.attr not in _VERBS or node.args or node.keywords:
            return False
        return not self.name_of(node.func).startswith(ROOMS_TABLES)

    def gives_a_role(self, node):
        if isinstance(node, ast.Call) and self.name_of(node.func) == f"{CORE}actors.Actor" and len(node.args) > 2:
            return True
        is_role = isinstance(node, ast.keyword) and node.arg == "role" and self.name_of(node.value).startswith(CORE)
        return is_role or (self.name_of(node) == f"{CORE}actors.Actor.shell" and self.module not in MAY_NAME_A_SHELL)


def _defined_by(node):
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    return (
        [node.name] if hasattr(node, "name") else [name for target in targets if target for name in _bound_in(target)]
    )


def _bound_in(node):
    stored = {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    return stored | {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}


def _running_code(node):
    """Its nodes, but for annotations."""
    yield node
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _running_code(child)


@cache
def sources():
    files = (file for file in sorted(ROOT.glob("signerd/**/*.py")) if "migrations" not in file.parts)
    return [Source(".".join(file.relative_to(ROOT).with_suffix("").parts), file.read_text()) for file in files]


@cache
def writers_and_doors():
    uses, writers = {}, {f"{CORE}store.schema.migrate", f"{CORE}store.copying.drop_files"}
    doors = {f"{CORE}{module}.{name}" for module, names in DOORS.items() for name in names}
    for source in (each for each in sources() if each.module.startswith(CORE) and each.module not in _DATABASES):
        for name, top in source.tops.items():
            name, nodes = f"{source.module}.{name}", list(_running_code(top))
            uses[name] = set(map(source.name_of, nodes)) - {f"{source.module}.{local}" for local in _bound_in(top)}
            has_statement = any(_is_sqlalchemy(used, _STATEMENTS) for used in uses[name])
            if has_statement or any(source.goes_round_the_api(each) or source.writes_by_method(each) for each in nodes):
                writers.add(name)
            if {ast.unparse(each.func) for each in nodes if isinstance(each, ast.Call)} & {"actor.require", "identify"}:
                doors.add(name)
    while more := {name for name, used in uses.items() if used & writers} - writers:
        writers |= more
    return writers - {f"{CORE}store.transaction.Transaction"}, doors


def trespasses(source):
    writers, doors = writers_and_doors()
    nodes = list(_running_code(source.tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    at_home = {call.func for call in calls if call.args and source.name_of(call.args[0]).startswith(ROOMS_TABLES)}
    for node in nodes:
        name = source.name_of(node)
        of_a_table = name.startswith(f"{CORE}store.tables.core.") and name.endswith((".insert", ".update", ".delete"))
        is_statement = (_is_sqlalchemy(name, _STATEMENTS) and node not in at_home) or source.writes_by_method(node)
        is_sql = of_a_table or is_statement or _is_sqlalchemy(name, _RAW_SQL) or name.startswith("sqlite3.")
        is_raw = isinstance(node, ast.Attribute) and ast.unparse(node).endswith(("session.connection", ".engine"))
        is_relative = isinstance(node, ast.ImportFrom) and node.level  # whose names this check cannot follow
        is_round = is_raw or is_relative or source.goes_round_the_api(node) or source.gives_a_role(node)
        if is_sql or is_round or name in writers - doors:
            yield f"{source.module}:{node.lineno}: {ast.unparse(node)}"
    for call in calls if source.module.startswith(("signerd.cli.", "signerd.console.")) else ():
        opens = isinstance(call.func, ast.Attribute) and call.func.attr in ("write", "transaction")
        is_action = source.name_of(call.func) == "signerd.admin.writing.act"
        if (opens and not ast.unparse(call.func).startswith("sys.std")) or (
            is_action and not source.name_of(call.args[2]).startswith((CORE, "signerd.admin."))
        ):
            yield f"{source.module}:{call.lineno}: a write transaction of its own"


def test_nothing_outside_the_core_writes_its_tables():
    outside = (source for source in sources() if not source.module.startswith(CORE))
    assert [found for source in outside for found in trespasses(source)] == []


def test_outside_the_core_a_transaction_goes_by_a_name_that_the_check_knows():
    names = set()
    for source in (source for source in sources() if not source.module.startswith(CORE)):
        for node in ast.walk(source.tree):
            if isinstance(node, ast.arg) and node.annotation and ast.unparse(node.annotation) == "Transaction":
                names.add(node.arg)
            if isinstance(node, ast.withitem) and node.optional_vars and ".write(" in ast.unparse(node.context_expr):
                names.add(ast.unparse(node.optional_vars))
    assert names - {"_"} == {"tx"}


def test_every_listed_door_writes():
    assert {f"{CORE}{module}.{name}" for module, names in DOORS.items() for name in names} <= writers_and_doors()[0]


@pytest.mark.parametrize(
    "code",
    [
        "from sqlalchemy import delete; from signerd.core.store.tables import core; delete(core.freezes)",
        "import sqlalchemy as sa; from signerd.core.store.tables.core import totals; sa.update(totals)",
        "from signerd.core.store.tables.core import totals; totals.delete()",
        "from sqlalchemy import text; tx.session.execute(text('DELETE FROM freezes'))",
        "tx.session.connection.exec_driver_sql('DELETE FROM freezes')",
        "from signerd.core import payments; payments.move(tx, payment, 'expired')",
        "from signerd.core import payments; tx.session.run(payments._SET, {})",
        "from signerd.core.freezes import lift; partial(lift, actor=actor)",
        "from signerd.core import approvals as asking; asking.end_overdue(tx)",
        "tx.state.clock_fault = None",
        "self._tx.state.policy_id += 1",
        "tx.totals.drop()",
        "tx.record(actor, entry)",
        "from sqlalchemy.dialects.sqlite import insert; insert(totals)",
        "from sqlalchemy.sql import delete; delete(freezes)",
        "table = metadata.tables['freezes']; table.delete()",
        "session.command('DELETE FROM freezes')",
        "store.database.engine.connect()",
        "import sqlite3; sqlite3.connect(path)",
        "import signerd.core.freezes; signerd.core.freezes.lift(tx, actor, freeze)",
        "from ..core import freezes; freezes.lift(tx, actor, freeze)",
        "writer.run(lambda t: t.record(actor, entry))",
        "tx.totals.known.clear()",
        "store.mandate = None",
        "from signerd.core.actors import Actor; Actor.shell('root')",
        "from signerd.core.actors import Actor, Kind, Role; Actor(Kind.SHELL, 'root', Role.HOST)",
        "from signerd.core.actors import Role; replace(actor, role=Role.HOST)",
        "with store.write() as tx: pass",
        "from signerd.admin.writing import act; act(store, actor, lambda tx, actor: None)",
    ],
)
def test_each_way_in_is_found(code):
    assert list(trespasses(Source("signerd.cli.new", code)))
