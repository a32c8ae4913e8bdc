"""List files, S3, Parquet, resuming and Ray. Every server is started here, on loopback."""

import json
import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from PIL import Image

import yolight
from yolight.errors import UserError
from yolight.prediction.bulk import BulkPrediction
from yolight.prediction.checkpoint import CHECKPOINT_FILE
from yolight.prediction.image_processor import ImageProcessor
from yolight.system.object_storage import Url

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
WEIGHTS = STORED_DIRECTORY / "format2.onnx"
IMAGE_COUNT = 120
KILLED_JOB = """
import json, os, sys
import yolight
from yolight.prediction.checkpoint import Checkpoint

add_result, remaining = Checkpoint.add_result, iter(range(int(sys.argv[1]) - 1))
def add_result_then_exit(checkpoint, result):
    add_result(checkpoint, result)
    if next(remaining, None) is None:
        os._exit(9)
Checkpoint.add_result = add_result_then_exit
yolight.predict(**json.loads(sys.argv[2]))
"""


def run_predict(source, out, **keys):
    keys = {"weights": WEIGHTS, "draw": "none", **keys}
    return yolight.predict(source=str(source), out=out, **keys)


def run_killed_job(result_count, source, out, **keys):
    keys = {"source": str(source), "out": str(out), "weights": str(WEIGHTS), **keys}
    command = [sys.executable, "-c", KILLED_JOB, str(result_count), json.dumps(keys)]
    assert subprocess.run(command, timeout=120).returncode == 9


def read_rows(directory):
    lines = (Path(directory) / "detections.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def strip_directories(rows):
    return [row | {"source": row["source"].rpartition("/")[2]} for row in rows]


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    directory, generator = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for index in range(IMAGE_COUNT):
        pixels = generator.integers(90, 150, (64, 96, 3), np.uint8)
        left, top = generator.integers(0, 36, 2)
        pixels[top : top + 26, left : left + 26] = (230, 40, 30)
        Image.fromarray(pixels).save(directory / f"{index:03}.png")
    return directory


@pytest.fixture(scope="module")
def expected_rows(images):
    detector = yolight.Detector.load(WEIGHTS)
    rows = [
        {"source": str(path), "width": 96, "height": 64, "detections": detector(path).to_list()}
        for path in sorted(images.iterdir())
    ]
    assert sum(bool(row["detections"]) for row in rows) > IMAGE_COUNT / 2
    return rows


@pytest.fixture
def decoded_names(monkeypatch):
    names, decode_image = [], ImageProcessor.decode_image

    def record_decode(processor, source):
        names.append(source.name.name)
        return decode_image(processor, source)

    monkeypatch.setattr(ImageProcessor, "decode_image", record_decode)
    return names


@pytest.fixture
def bucket_url(images, monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "MOTO_S3_DEFAULT_MAX_KEYS": "5",  # so that a listing has several pages
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    storage = s3fs.S3FileSystem(endpoint_url=environment["AWS_ENDPOINT_URL"])
    storage.mkdir("bucket")
    for path in sorted(images.iterdir())[:12]:
        storage.pipe_file(f"bucket/images/{path.name}", path.read_bytes())
    storage.pipe_file("bucket/images/notes.md", b"text")
    storage.pipe_file("bucket/images_old/000.png", (images / "000.png").read_bytes())
    yield "s3://bucket"
    storage.rm("bucket", recursive=True)  # moto keeps its state for the life of the process
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.mark.parametrize("batch_size", [1, 50])
def test_parquet_and_json_lines_hold_the_detectors_rows(images, expected_rows, batch_size):
    result = run_predict(images, "out", formats="parquet", batch_size=batch_size)
    rows = pq.read_table("out/detections.parquet").drop_columns(["frame", "time"]).to_pylist()
    for row in rows:
        for detection in row["detections"]:
            assert detection.pop("track") is None
    assert rows == read_rows("out") == expected_rows
    assert result.summary["total"] == sum(len(row["detections"]) for row in expected_rows)
    assert result.summary["model"] == str(WEIGHTS)
    assert not Path("out", CHECKPOINT_FILE).exists()


def test_list_file_keeps_the_line_order_and_reads_each_image_once(images, expected_rows, tmp_path):
    entries = [os.path.relpath(images / "007.png", tmp_path), str(images / "002.png")]
    lines = [*entries, "", str(images / "007.png")]
    (tmp_path / "list.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    run_predict(tmp_path / "list.txt", "out", draw="boxes")
    assert read_rows("out") == [expected_rows[7] | {"source": entries[0]}, expected_rows[2]]
    assert sorted(path.name for path in Path("out").rglob("*.png")) == ["002.png", "007.png"]
    with pytest.raises(UserError, match="inside the data directory"):
        run_predict(tmp_path / "list.txt", images / "out")


def test_url_credentials_reach_no_file_or_log(images, expected_rows, tmp_path, caplog):
    handler = partial(SimpleHTTPRequestHandler, directory=images)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://user:hunter2@127.0.0.1:{server.server_port}"
        (tmp_path / "list.txt").write_text(
            f"{root}/000.png?sig=hunter2\n{root}/no.png?sig=hunter2\n"
        )
        with pytest.raises(UserError, match="1 of 2 images"):
            run_predict(tmp_path / "list.txt", "out")
        server.shutdown()
    assert [row["detections"] for row in read_rows("out")] == [expected_rows[0]["detections"]]
    assert b"hunter2" not in read_all_files(Path("out")) + caplog.text.encode()


@pytest.mark.parametrize("url", ["s3://id:hunter2@bucket/a", "s3://id:hunter2/x@bucket/a"])
def test_ambiguous_credentials_are_refused_without_being_repeated(url):
    with pytest.raises(UserError) as error:
        Url.from_string(url)
    assert "hunter2" not in str(error.value)


def test_s3_prefix_glob_and_object(bucket_url, expected_rows):
    cases = {
        "images": range(12),
        "images/00[2-4].png": [2, 3, 4],
        "images/01?.png": [10, 11],
        "**/011.png": [11],
        "images/005.png": [5],
    }
    for case_index, (path, indices) in enumerate(cases.items()):
        result = run_predict(f"{bucket_url}/{path}", f"out{case_index}")
        assert read_rows(result) == [
            expected_rows[index] | {"source": f"{bucket_url}/images/{index:03}.png"}
            for index in indices
        ]
        assert result.summary["skipped_count"] == (path == "images")
    with pytest.raises(UserError, match="has no images"):
        run_predict(f"{bucket_url}/missing", "out")


def test_job_killed_twice_resumes_without_repeating_images(images, expected_rows, decoded_names):
    run_killed_job(70, images, "out")  # an ordinary prediction, which commits after 64 images
    run_killed_job(25, images, "out", resume=True, batch_size=10)
    for keys in ({"threshold": 0.9}, {"weights": STORED_DIRECTORY / "format2_int8.onnx"}):
        with pytest.raises(UserError, match=f"started with other {next(iter(keys))}="):
            run_predict(images, "out", resume=True, draw="boxes", **keys)
    result = run_predict(images, "out", resume=True, draw="boxes")
    assert read_rows(result) == expected_rows
    assert sorted(decoded_names) == [f"{index:03}.png" for index in range(84, IMAGE_COUNT)]

    decoded_names.clear()
    assert run_predict(images, "out", resume=True, draw="boxes").summary == result.summary
    assert not decoded_names
    run_predict(images, "uninterrupted", draw="boxes")
    for path in images.iterdir():
        assert Path("out", path.name).read_bytes() == Path("uninterrupted", path.name).read_bytes()


@pytest.mark.parametrize("first_keys", [{}, {"resume": True}])
def test_resume_repeats_only_failed_and_changed_images(
    images, expected_rows, tmp_path, decoded_names, first_keys
):
    source = shutil.copytree(images, tmp_path / "images")
    (source / "003.png").write_bytes(b"corrupt")
    with pytest.raises(UserError, match="1 of 120"):
        run_predict(source, "out", draw="boxes", **first_keys)
    shutil.copyfile(images / "003.png", source / "003.png")
    shutil.copyfile(images / "009.png", source / "005.png")
    decoded_names.clear()
    run_predict(source, "out", draw="boxes", resume=True)
    assert sorted(decoded_names) == ["003.png", "005.png"]
    expected = [row["detections"] for row in expected_rows]
    expected[5] = expected[9]
    assert [row["detections"] for row in read_rows("out")] == expected
    assert len(list(Path("out").glob("*.png"))) == IMAGE_COUNT


def test_results_of_other_images_are_not_replaced(images):
    run_predict(images / "00*.png", "out", batch_size=4)
    with pytest.raises(UserError, match="another source"):
        run_predict(images / "01*.png", "out", batch_size=4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"batch_size": 0}, "batch_size=0"),
        ({"engine": "spark"}, "engine=spark"),
        ({"resume": True, "out": None}, "needs out="),
        ({"out": "memory://results"}, "out= is a URL"),
    ],
)
def test_invalid_keys_are_named(images, keys, message):
    with pytest.raises(UserError, match=message):
        run_predict(images, **{"out": "out", **keys})


@pytest.mark.parametrize(
    ("module", "extra", "keys"),
    [("pyarrow", "parquet", {"formats": "parquet"}), ("ray", "ray", {"engine": "ray"})],
)
def test_missing_package_names_the_extra(images, monkeypatch, module, extra, keys):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=f"extra `{extra}`"):
        run_predict(images, "out", **keys)


@pytest.mark.skipif(sys.platform != "linux", reason="Ray clusters are supported on Linux only")
def test_two_node_ray_cluster_survives_a_killed_worker(
    images, expected_rows, bucket_url, tmp_path, monkeypatch
):
    from yolight.prediction.ray_engine import isolate_local_ray

    killed_workers, store_outcome = [], BulkPrediction._store_outcome

    def kill_worker_then_store(prediction, outcome, checkpoint):
        if not killed_workers:
            descendants = psutil.Process().children(recursive=True)
            killed_workers.append(next(filter(is_ray_data_worker, descendants)))
            killed_workers[0].kill()
        store_outcome(prediction, outcome, checkpoint)

    monkeypatch.setattr(BulkPrediction, "_store_outcome", kill_worker_then_store)
    entries = [f"{bucket_url}/images/{index:03}.png" for index in range(12)]
    entries += [str(path) for path in sorted(images.iterdir())[12:]]
    (tmp_path / "list.txt").write_text("\n".join(entries))
    with isolate_local_ray():
        from ray.cluster_utils import Cluster

        cluster = Cluster(enable_token_auth=False)
        try:
            nodes = [cluster.add_node(num_cpus=1, include_dashboard=False) for _ in range(2)]
            assert {node.node_ip_address for node in nodes} == {"127.0.0.1"}
            assert "dashboard" not in cluster.head_node.all_processes
            monkeypatch.setenv("RAY_ADDRESS", cluster.address)
            run_predict(tmp_path / "list.txt", "out", engine="ray", batch_size=2, draw="boxes")
        finally:
            cluster.shutdown()
    assert killed_workers
    assert strip_directories(read_rows("out")) == strip_directories(expected_rows)
    assert len(list(Path("out").rglob("*.png"))) == IMAGE_COUNT


def is_ray_data_worker(process):
    try:
        return "".join(process.cmdline()).startswith("ray::MapWorker")
    except psutil.NoSuchProcess:
        return False
