"""Each writing command is killed, or runs out of disk space, at seeded random file operations."""

import errno
import os
import random
import shutil
import signal
import sys
import traceback
from pathlib import Path

import pytest
import torch
from clips import SQUARES_MODEL, draw_scene, write_clip
from safetensors.torch import load_file
from support import REPOSITORY_ROOT, write_squares

import yolight
from yolight.models.weights import read_weights

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has loaded torch"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

OUTPUT_DIRECTORY = Path("out")
FAULTS = ("kill", "no_space", "short_write")
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
EXIT_REPORTED, EXIT_CRASHED = 1, 2

MODEL_KEYS = {"weights": SQUARES_MODEL, "device": "cpu"}
# The keys of both runs, of the previous run, and of the run that fails.
COMMANDS = {
    "predict": ({"source": "data", **MODEL_KEYS}, {"formats": ["coco"]}, {"draw": "blur"}),
    "evaluate": ({"data": "data", **MODEL_KEYS}, {"image_size": 64}, {}),
    "inspect": ({"data": "data"}, {"image_size": 64}, {}),
    "convert": ({"data": "data"}, {"format": "yolo"}, {"format": "voc"}),
    "label": ({"source": "data", **MODEL_KEYS}, {"format": "yolo"}, {"format": "voc"}),
    "export": (
        {
            "weights": REPOSITORY_ROOT / "tests/stored/format1.ckpt",
            "out": OUTPUT_DIRECTORY / "model.onnx",
        },
        {"image_size": 64},
        {"image_size": 96},
    ),
}


def install_fault(fault, operation_index, size_limit):
    """Start `fault` at a file operation under `out/`. Return the list of operations so far."""
    import resource

    operations, root = [], str(OUTPUT_DIRECTORY.absolute())

    def handle_audit_event(event, arguments):
        allocates = event == "os.mkdir" or (event == "open" and arguments[2] & WRITE_FLAGS)
        if not (allocates or event in ("os.rename", "os.remove")) or isinstance(arguments[0], int):
            return
        path = Path(os.fsdecode(arguments[0])).absolute()
        if not path.is_relative_to(root) or (event == "os.mkdir" and path.exists()):
            return
        operations.append(event)
        if len(operations) <= operation_index:
            return
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "short_write":
            resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
        elif fault == "no_space" and allocates:
            raise OSError(errno.ENOSPC, "No space left on device", str(path))

    sys.addaudithook(handle_audit_event)
    return operations


def run_forked(function, fault=None, operation_index=0, size_limit=0):
    """Call `function` in a child process. Return its exit code and its file operation count."""
    read_end, write_end = os.pipe()
    if not (pid := os.fork()):
        exit_code = EXIT_CRASHED
        try:
            operations = install_fault(fault, operation_index, size_limit)
            function()
            os.write(write_end, str(len(operations)).encode())
            exit_code = 0
        except OSError, yolight.UserError:
            exit_code = EXIT_REPORTED
        except BaseException:
            os.write(write_end, traceback.format_exc().encode()[-4000:])
        finally:
            os._exit(exit_code)
    os.close(write_end)
    with os.fdopen(read_end) as pipe:
        message = pipe.read()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert exit_code in (0, EXIT_REPORTED, -signal.SIGKILL), message
    return exit_code, int(message or 0)


def draw_faults(seed, operation_count, trial_count):
    """Return (fault, operation index, size limit), with indices spread over the whole command."""
    generator = random.Random(seed)
    indices = [
        int((trial + generator.random()) * operation_count / trial_count)
        for trial in range(trial_count)
    ]
    generator.shuffle(indices)
    return [
        (FAULTS[trial % len(FAULTS)], index, generator.randrange(1, 2000))
        for trial, index in enumerate(indices)
    ]


def read_files(include_hidden=False):
    paths = (path for path in OUTPUT_DIRECTORY.rglob("*") if path.is_file())
    return {
        path: path.read_bytes() for path in paths if include_hidden or "/." not in path.as_posix()
    }


def restore_files(files):
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


@pytest.mark.parametrize("name", COMMANDS)
def test_fault_preserves_previous_results_and_rerun_succeeds(name):
    write_squares(Path("data"), range(3))
    if name == "predict":
        write_clip(Path("data/clip.mp4"), [draw_scene()] * 3)
    shared_keys, previous_keys, keys = COMMANDS[name]

    def run_command(keys=keys):
        getattr(yolight, name)(**{"out": OUTPUT_DIRECTORY} | shared_keys | keys)

    run_command(previous_keys)
    stored_files, previous_files = read_files(include_hidden=True), read_files()
    exit_code, operation_count = run_forked(run_command)
    expected, expected_names = read_files(), read_files(include_hidden=True).keys()
    assert exit_code == 0 and expected != previous_files
    marker = OUTPUT_DIRECTORY / f"yolight-{name}.incomplete"

    failure_count = 0
    faults = draw_faults(name, operation_count, 3 if name == "export" else 6)
    for trial, fault in enumerate(faults):
        initial_files = previous_files if trial % 4 != 3 else {}
        restore_files(stored_files if initial_files else {})
        exit_code, _ = run_forked(run_command, *fault)
        failure_count += exit_code != 0
        files = read_files()
        if exit_code == 0:
            assert files == expected, fault
        elif not files.pop(marker, None):
            assert files in (initial_files, expected), fault
        elif initial_files:  # during the renames of a commit
            assert all(
                files[path] in (initial_files.get(path), expected.get(path)) for path in files
            ), fault

        run_command()
        assert read_files() == expected, fault
        assert read_files(include_hidden=True).keys() == expected_names, fault
    assert failure_count >= len(faults) // 2


def test_training_continues_to_identical_weights_after_a_fault(train_keys):
    train_keys |= {"data": write_squares(Path("data"), range(10)), "image_size": 64}

    def start_training():
        yolight.train(**train_keys, epochs=2, validations=2, out=OUTPUT_DIRECTORY)

    start_training()
    run = yolight.Run(OUTPUT_DIRECTORY)
    expected = load_file(run.weights)
    shutil.rmtree(OUTPUT_DIRECTORY)
    _, operation_count = run_forked(start_training)

    for fault in draw_faults("train", operation_count, 6):
        shutil.rmtree(OUTPUT_DIRECTORY)
        exit_code, _ = run_forked(start_training, *fault)
        for path in (run.weights, run.checkpoint):
            assert not path.exists() or read_weights(path)[0].classes == ("blue", "red"), fault
        is_finished = run.metrics_file.exists() and run.report.exists()
        if run.weights.exists() and not is_finished:
            assert exit_code and (OUTPUT_DIRECTORY / "yolight-train.incomplete").exists(), fault

        if run.checkpoint.exists():
            yolight.train(resume=OUTPUT_DIRECTORY)
        else:
            start_training()
        torch.testing.assert_close(load_file(run.weights), expected, atol=0, rtol=0)
        assert run.metrics["epochs"] == 2
        assert not [*OUTPUT_DIRECTORY.rglob("*.part"), *OUTPUT_DIRECTORY.glob("*.incomplete")], (
            fault
        )
