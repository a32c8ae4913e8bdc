"""Every benchmark imports and prints its help, and no worker imports yolight."""

import runpy
import subprocess
import sys

import pytest
from support import REPOSITORY_ROOT


def list_modules(package):
    paths = sorted(REPOSITORY_ROOT.joinpath(*package.split(".")).glob("[!_]*.py"))
    return [f"{package}.{path.stem}" for path in paths]


WORKERS = list_modules("benchmarks.workers")


@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
@pytest.mark.parametrize("module", [*list_modules("benchmarks"), "benchmarks.compare", *WORKERS])
def test_module_prints_help(module, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_module(module, run_name="__main__")
    assert exit_info.value.code == 0
    assert capsys.readouterr().out.startswith("usage:")


def test_workers_do_not_import_yolight():
    code = f"import sys, {', '.join(WORKERS)}; print('yolight' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY_ROOT, text=True)
    assert output == "False\n"
