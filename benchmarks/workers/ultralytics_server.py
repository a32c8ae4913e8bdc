"""Serve an Ultralytics export with FastAPI and uvicorn, for `benchmarks.server_throughput`."""

import argparse
import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response

from benchmarks.workers.ultralytics_tasks import CPU_COUNT, force_openvino_fp32, load_model


def limit_runtime_threads(export_path: str, thread_count: int) -> None:
    """Limit each model instance to `thread_count` threads, so that instances do not compete."""
    if export_path.endswith(".onnx"):
        import onnxruntime

        create_session = onnxruntime.InferenceSession

        def create_limited_session(model: Any, *_: Any, **__: Any) -> Any:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = thread_count
            return create_session(model, options, ["CPUExecutionProvider"])

        onnxruntime.InferenceSession = create_limited_session
        return
    import openvino

    compile_model = openvino.Core.compile_model
    limits = {"INFERENCE_NUM_THREADS": thread_count, "ENABLE_CPU_PINNING": False}

    def compile_limited_model(core: Any, model: Any, device_name: str, config: dict) -> Any:
        return compile_model(core, model, device_name, config | limits)

    openvino.Core.compile_model = compile_limited_model
    force_openvino_fp32()


def create_app(export_path: str, width: int, height: int, worker_count: int) -> FastAPI:
    """Return an application with one model instance per worker thread: they are not thread-safe."""
    models = [load_model(export_path) for _ in range(worker_count)]  # also disables telemetry
    import cv2
    import numpy as np
    import torch

    thread_count = max(1, CPU_COUNT // worker_count)
    limit_runtime_threads(export_path, thread_count)
    settings = {"imgsz": [height, width], "device": "cpu", "verbose": False}
    idle_models: SimpleQueue[Any] = SimpleQueue()
    for model in models:
        model.predict(np.zeros((height, width, 3), np.uint8), **settings)
        idle_models.put(model)
    executor = ThreadPoolExecutor(worker_count, initializer=torch.set_num_threads, initargs=(1,))

    def detect_objects(body: bytes) -> str:
        pixels = cv2.imdecode(np.frombuffer(body, np.uint8), cv2.IMREAD_COLOR)
        model = idle_models.get()
        try:
            rows = model.predict(pixels, **settings)[0].boxes.data.tolist()
        finally:
            idle_models.put(model)
        return json.dumps({"detections": rows})

    app = FastAPI(docs_url=None, redoc_url=None)

    @app.post("/predict")
    async def predict_image(request: Request) -> Response:
        loop, body = asyncio.get_running_loop(), await request.body()
        content = await loop.run_in_executor(executor, detect_objects, body)
        return Response(content, media_type="application/json")

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export_path")
    for name in ("width", "height", "worker_count"):
        parser.add_argument(name, type=int)
    app = create_app(**vars(parser.parse_args()))
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(app, log_config=None, access_log=False, proxy_headers=False)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
