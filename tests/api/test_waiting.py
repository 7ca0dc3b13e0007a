"""A daemon that starts while its database is down."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.tools import free_port, wait_for

pytestmark = pytest.mark.slow

SIGNERD = Path(sys.executable).with_name("signerd")


def test_it_waits_healthy_and_unready_and_then_serves_or_stops_when_told(tmp_path, postgres_server):
    port, home, mounted = free_port(), tmp_path / "home", tmp_path / "mounted"
    subprocess.run([SIGNERD, "authority", "create", mounted], check=True)
    (mounted / "signerd.toml").write_text(
        f'store_file = "url"\nlisten = "127.0.0.1:{free_port()}"\nmetrics = "127.0.0.1:{port}"'
    )
    (mounted / "url").write_text(url := postgres_server.new_database())
    subprocess.run([SIGNERD, "init", "--from", mounted, "--home", home], check=True)

    def probe(path):
        try:
            return httpx.get(f"http://127.0.0.1:{port}/{path}", trust_env=False).status_code
        except httpx.TransportError:
            return None

    for comes_back in (False, True):
        (mounted / "url").write_text(f"postgresql://signerd@127.0.0.1:{free_port()}/signerd")
        with subprocess.Popen([SIGNERD, "serve", "--home", home]) as daemon:
            try:
                wait_for(lambda: daemon.poll() is not None or probe("healthz") == 200, "the probes")
                assert probe("readyz") == 503
                if comes_back:
                    (mounted / "url").write_text(url)
                    wait_for(lambda: probe("readyz") == 200, "readiness")
            finally:
                daemon.terminate()
        assert daemon.returncode == 0
