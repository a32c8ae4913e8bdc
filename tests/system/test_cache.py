import errno
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from yolight.errors import UserError
from yolight.system.cache import ensure_cache_space, get_or_build_entry


@pytest.fixture(autouse=True)
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class CountingBuilder:
    def __init__(self):
        self.call_count = 0

    def __call__(self, entry):
        self.call_count += 1
        (entry / "inner").mkdir()
        (entry / "inner" / "a").write_bytes(bytes(400))
        (entry / "b").write_bytes(bytes(200))


def test_entry_is_built_once_after_a_kill_and_is_not_evicted_while_leased(cache_root, monkeypatch):
    monkeypatch.setenv("YOLIGHT_CACHE_GB", "1e-6")
    (cache_root / "data" / "x.part" / "left by a killed run").mkdir(parents=True)
    build = CountingBuilder()
    threads = [threading.Thread(target=get_or_build_entry, args=("x", build)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert build.call_count == 1 and {
        path.name for path in (cache_root / "data" / "x").iterdir()
    } == {
        "b",
        "inner",
    }
    assert not ensure_cache_space("y", 600)
    os.utime(cache_root / "data" / "x", (0, 0))
    assert not ensure_cache_space("y", 600)  # this process still leases it


def test_entry_of_a_live_process_is_not_evicted_until_it_is_killed(cache_root, monkeypatch):
    monkeypatch.setenv("YOLIGHT_CACHE_GB", "1e-6")
    script = (
        "from yolight.system.cache import get_or_build_entry\n"
        "get_or_build_entry('x', lambda entry: (entry / 'a').write_bytes(bytes(600)))\n"
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        os.utime(cache_root / "data" / "x", (0, 0))
        assert not ensure_cache_space("y", 600) and (cache_root / "data" / "x" / "a").exists()
        process.kill()
    os.utime(cache_root / "data" / "x")
    assert not ensure_cache_space("y", 600)  # used too recently
    os.utime(cache_root / "data" / "x", (0, 0))
    assert ensure_cache_space("y", 600) and not any((cache_root / "data").iterdir())
    assert not any((cache_root / "leases").iterdir())


@pytest.mark.parametrize(
    "corrupt_entry",
    [
        lambda entry: (entry / "inner" / "a").unlink(),
        lambda entry: (entry / "b").write_bytes(b"truncated"),
        lambda entry: shutil.rmtree(entry),
        lambda entry: shutil.rmtree(entry.parents[1] / "receipts"),
        lambda entry: shutil.rmtree(entry.parents[1]),
    ],
)
def test_partly_deleted_entry_is_rebuilt(corrupt_entry):
    build = CountingBuilder()
    corrupt_entry(get_or_build_entry("x", build))
    entry = get_or_build_entry("x", build)
    assert (entry / "inner" / "a").stat().st_size + (entry / "b").stat().st_size == 600
    assert get_or_build_entry("x", build) == entry and build.call_count == 2


def test_read_only_cache_serves_existing_entries_and_error_names_the_fix(monkeypatch):
    entry = get_or_build_entry("x", CountingBuilder())

    def raise_read_only_error(*arguments, **options):  # permissions would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "utime", raise_read_only_error)
    monkeypatch.setattr("yolight.system.cache.FileLock", raise_read_only_error)
    assert (
        get_or_build_entry("x", CountingBuilder()) == entry
        and ensure_cache_space("x", 600)
        and not ensure_cache_space("y", 1)
    )
    with pytest.raises(UserError, match=r"Read-only.*YOLIGHT_CACHE"):
        get_or_build_entry("y", CountingBuilder())


def test_invalid_cache_setting_error_names_the_environment_variable(cache_root, monkeypatch):
    cache_root.write_text("a file")
    assert not ensure_cache_space("x", 1)
    with pytest.raises(UserError, match="YOLIGHT_CACHE "):
        get_or_build_entry("x", CountingBuilder())
    monkeypatch.setenv("YOLIGHT_CACHE_GB", "20GB")
    with pytest.raises(UserError, match="YOLIGHT_CACHE_GB=20GB"):
        ensure_cache_space("x", 1)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot limit the size of a file")
def test_full_disk_error_names_the_fix_and_leaves_no_temporary_directory(cache_root):
    script = (
        "import resource, numpy; from yolight.system.cache import get_or_build_entry\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))\n"
        "get_or_build_entry('x', lambda entry: numpy.save(entry / 'a', numpy.zeros(100_000)))"
    )
    stderr = subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True).stderr
    assert "UserError" in stderr.splitlines()[-1] and "YOLIGHT_CACHE" in stderr.splitlines()[-1]
    assert not any((cache_root / "data").iterdir())


def test_error_outside_the_cache_propagates():
    with pytest.raises(FileNotFoundError):
        get_or_build_entry("x", lambda entry: Path("absent").read_bytes())
