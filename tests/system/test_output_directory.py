import hashlib
import itertools
import json
from pathlib import Path

import pytest

from yolight import UserError
from yolight.system.manifests import require_complete, select_input_files
from yolight.system.output_directory import OutputDirectory


def write_results(files, inputs=(), sources=(), command="test"):
    with OutputDirectory("out", command, inputs, sources) as out:
        for name, text in files.items():
            out.prepare_file(name).write_text(text)


def read_results():
    visible = (file for file in Path("out").rglob("*.txt") if file.is_file())
    return {file.relative_to("out").as_posix(): file.read_text() for file in visible}


def test_new_results_replace_only_unchanged_previous_results():
    write_results({"a.txt": "1", "old/b.txt": "1", "edited.txt": "1"})
    Path("out/user.txt").write_text("user")
    Path("out/edited.txt").write_text("2")
    write_results({"a.txt": "3"})
    assert read_results() == {"a.txt": "3", "user.txt": "user", "edited.txt": "2"}
    assert not Path("out/old").exists()


@pytest.mark.parametrize("name", ["user.txt", "edited.txt", "input.txt"])
def test_refused_overwrite_leaves_previous_results_intact(name):
    write_results({"a.txt": "1", "edited.txt": "1", "input.txt": "1"})
    Path("out/user.txt").write_text("user")
    Path("out/edited.txt").write_text("2")
    before = read_results()
    with pytest.raises(UserError, match=f"would overwrite out.{name}"):
        write_results({"a.txt": "3", name: "3"}, inputs=["out/input.txt"])
    assert read_results() == before


def test_concurrent_edit_is_preserved():
    write_results({"a.txt": "1"})
    with pytest.raises(UserError, match="would overwrite"), OutputDirectory("out", "test") as out:
        out.prepare_file("a.txt").write_text("2")
        Path("out/a.txt").write_text("edited")
    assert read_results() == {"a.txt": "edited"}


def test_partial_results_are_marked_until_a_rerun_completes():
    output_directory = OutputDirectory("out", "predict", keep_partial=True)
    with pytest.raises(KeyboardInterrupt), output_directory:
        output_directory.prepare_file("yolo/a.txt").write_text("partial")
        raise KeyboardInterrupt
    assert read_results() == {"yolo/a.txt": "partial"}
    with pytest.raises(UserError, match="incomplete"):
        require_complete(Path("out/yolo"), [])
    require_complete(Path("out/unrelated"), [])
    write_results({"yolo/a.txt": "complete"}, command="predict")
    assert read_results() == {"yolo/a.txt": "complete"}
    require_complete(Path("out/yolo"), [])


def test_failed_first_command_leaves_no_directory():
    with pytest.raises(KeyboardInterrupt), OutputDirectory("out", "test") as out:
        out.prepare_file("a.txt").write_text("partial")
        raise KeyboardInterrupt
    assert not Path("out").exists()


def test_second_command_is_refused_while_directory_is_locked():
    with OutputDirectory("out", "test") as out:
        out.prepare_file("a.txt").write_text("first")
        with pytest.raises(UserError, match="another process"):
            write_results({"b.txt": "second"}, command="other")
    assert read_results() == {"a.txt": "first"}


def test_results_are_replaced_only_from_a_superset_of_their_sources():
    monday, tuesday = Path("monday"), Path("tuesday")
    write_results({"a.txt": "1"}, sources=[monday])
    with pytest.raises(UserError, match="another source"):
        write_results({"a.txt": "2"}, sources=[tuesday])
    output_directory = OutputDirectory("out", "test", sources=[monday])
    with pytest.raises(UserError, match="could not be processed"), output_directory:
        output_directory.prepare_file("a.txt").write_text("truncated")
        output_directory.source_record.add_source(monday, is_complete=False)
    assert read_results() == {"a.txt": "1"}
    write_results({"a.txt": "3"}, sources=[monday.absolute(), tuesday])
    Path("out/a.txt").unlink()
    write_results({"b.txt": "4"}, sources=[tuesday])
    assert read_results() == {"b.txt": "4"}


def test_recording_is_never_replaced():
    with OutputDirectory("out", "test", sources=["0"]) as out:
        out.start_recording()
        out.prepare_file("a.txt").write_text("recorded")
        assert (
            read_results() == {"a.txt": "recorded"} and Path("out/yolight-test.incomplete").exists()
        )
    with pytest.raises(UserError, match="recording"):
        write_results({"b.txt": "2"}, sources=["0"])
    assert read_results() == {"a.txt": "recorded"} and not list(Path("out").glob("*.incomplete"))


def test_format_2_manifest_is_read_and_staged_files_are_deleted():
    Path("out/.draft-0123abcd").mkdir(parents=True)
    for name in ("out/a.txt", "out/.draft-0123abcd/a.txt", "outside.txt"):
        Path(name).write_text("1")
    digest = hashlib.sha256(b"1").hexdigest()
    manifest = {"a.txt": digest, "../outside.txt": digest}
    Path("out/.yolight-test.json").write_text(json.dumps(manifest))
    write_results({"b.txt": "2"})
    assert read_results() == {"b.txt": "2"} and Path("outside.txt").exists()


def test_results_are_not_written_into_the_data_through_symlinks():
    for name in ("data", "store", "out"):
        Path(name).mkdir()
    Path("data/images").symlink_to("../store")
    Path("alias").symlink_to("data")
    Path("out/copies").symlink_to("../store")
    for out in ("store/results", "alias/results", "data/images"):
        with pytest.raises(UserError, match="inside the data directory"):
            OutputDirectory(out, "test", ["data"])
    with pytest.raises(UserError, match="symlink"):
        write_results({"copies/a.txt": "1"})
    assert not any(Path("store").iterdir())


def test_input_files_exclude_results_and_symlink_aliases():
    write_results({"copy.txt": "1", "replaced.txt": "1"}, command="predict")
    Path("out/replaced.txt").write_text("the user's")
    Path("b.txt").write_text("original")
    Path("a.txt").symlink_to("b.txt")
    files = sorted(Path().rglob("*.txt"))
    assert select_input_files(files, Path()) == [Path("b.txt"), Path("out/replaced.txt")]
    named = sorted(Path("out").glob("*.txt"))
    assert select_input_files(named, Path("out")) == named


class SimulatedKill(BaseException):
    pass


def test_commit_is_completed_or_discarded_after_a_kill_before_any_rename(tmp_path, monkeypatch):
    old = {"a.txt": "1", "b/c.txt": "1", "obsolete/d.txt": "1"}
    new = {"a.txt": "2", "b/c.txt": "2", "e/f.txt": "2"}
    replace, outcomes = Path.replace, []
    for rename_limit in itertools.count():
        (tmp_path / str(rename_limit)).mkdir()
        monkeypatch.chdir(tmp_path / str(rename_limit))
        write_results(old)
        remaining = iter(range(rename_limit))

        def replace_until_killed(path, target, remaining=remaining):
            if next(remaining, None) is None:
                raise SimulatedKill
            return replace(path, target)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(Path, "replace", replace_until_killed)
                write_results(new)
            break
        except SimulatedKill:
            visible = {name: text for name, text in read_results().items() if name[0] != "."}
        assert visible == old or Path("out/yolight-test.incomplete").exists()
        write_results({}, command="other")
        assert not Path("out/yolight-test.incomplete").exists()
        outcomes.append(read_results())
    assert old in outcomes and new in outcomes and all(item in (old, new) for item in outcomes)
