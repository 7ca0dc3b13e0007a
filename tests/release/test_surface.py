"""All that the last release offered is still there: see docs/reference/stability.md."""

import json
import re
import shutil
import subprocess

import pytest

from tests.release import surface
from tests.release.released import ReleasedSigner, released_code
from tests.release.surface import DATA, breaks, recorded, subject
from tests.release.tour import tour
from tests.support.tools import ROOT

TYPESCRIPT = ROOT / "clients/typescript"
# Types that a program makes. It only reads the others.
GIVEN = re.compile(r"\w+Options|PayingRequestInit|Purchase|Terms")


@pytest.mark.parametrize("part", ["commands", "client_commands", "python_client", "policy_keys"])
def test_nothing_is_lost_and_nothing_new_is_required(part):
    assert breaks(recorded(part), getattr(surface, part)()) == []


def test_each_tag_keeps_its_code():
    assert breaks(recorded("codes_and_tags"), surface.codes_and_tags(ROOT)) == []


def test_a_loss_or_a_new_requirement_is_a_break_and_an_addition_is_none():
    released = {"pay": subject(["--json"], ["url"])}
    assert breaks(released, {"pay": subject(["--json", "--csv"]), "run": subject([], ["command"])}) == []
    assert breaks(released, {}) == ["pay is gone"]
    assert breaks(released, {"pay": subject([], ["url", "--id"])}) == ["pay lost --json", "pay now needs --id"]


@pytest.mark.slow
def test_buf_finds_no_break_in_the_proto():
    buf = [TYPESCRIPT / "node_modules/.bin/buf", "breaking", ROOT / "proto", "--against", DATA / "proto.binpb"]
    rules = '{"version": "v2", "breaking": {"use": ["FILE"]}}'
    done = subprocess.run([*buf, "--config", rules], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_every_setting_is_still_read(tmp_path):
    signer = ReleasedSigner(tmp_path)
    shutil.copy(DATA / "signerd.toml", signer.home)
    assert signer.json("agent", "list")


@pytest.mark.slow
def test_the_store_is_still_found_by_store_file(postgres_server, tmp_path):
    signer = ReleasedSigner(tmp_path, "postgres", database := postgres_server.new_database())
    (signer.home / "store.url").write_text(database)
    (signer.home / "signerd.toml").write_text('store_file = "store.url"')
    assert signer.json("agent", "list")


@pytest.mark.slow
def test_json_keys_exit_codes_routes_metrics_journal_entries_and_mcp_tools_are_all_there(tmp_path):
    assert breaks(recorded("tour"), tour(tmp_path)) == []


@pytest.mark.slow
def test_typescript_takes_each_export_for_the_released_one(tmp_path):
    shutil.copytree(released_code() / "typescript", tmp_path / "typescript")
    (tmp_path / "node_modules").symlink_to(TYPESCRIPT / "node_modules")
    index, errors = ((tmp_path / f"typescript/{name}.d.ts").read_text() for name in ("index", "errors"))
    types = re.findall(r"(\w+),?\s*(?=[,}])", "".join(re.findall(r"export type ({.*?})", index, re.DOTALL)))
    given = set(filter(GIVEN.fullmatch, types))
    classes = ["Signer", "Task", *re.findall(r"export declare class (\w+)", errors)]
    assert {"Terms", "TaskOptions"} <= given and {"Status", "Payment"} <= set(types) and "Denied" in classes
    lines = [
        'import type * as Was from "./typescript/index.js";',
        f"import * as Is from {json.dumps(str(TYPESCRIPT / 'src/index.js'))};",
        "declare function fits<Wanted, _Given extends Wanted>(): void;",
        # A class with private fields fits no other.
        'type Public<T> = Omit<T, "forAgent" | "openTask">;',
        "Is.Signer.fromFile().forAgent('a') satisfies Is.Signer;",
        "Is.Signer.fromFile().openTask satisfies (...given: Parameters<Was.Signer['openTask']>) => Promise<Is.Task>;",
        "fits<Parameters<typeof Is.Signer.fromFile>, Parameters<typeof Was.Signer.fromFile>>();",
        *(f"fits<keyof Is.{name}, keyof Was.{name}>();" for name in types + classes),
        *(f"fits<Is.{name}, Was.{name}>();" if name in given else f"fits<Was.{name}, Is.{name}>();" for name in types),
        *(f"fits<Public<Was.{name}>, Public<typeof Is.{name}.prototype>>();" for name in classes),
    ]
    (tmp_path / "check.ts").write_text("\n".join(lines))
    (tmp_path / "package.json").write_text('{"type": "module"}')
    options = {"noEmit": True, "rootDir": "/"}
    config = {"extends": str(TYPESCRIPT / "tsconfig.json"), "compilerOptions": options, "include": ["check.ts"]}
    (tmp_path / "tsconfig.json").write_text(json.dumps(config))
    done = subprocess.run([TYPESCRIPT / "node_modules/.bin/tsc", "-p", tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
