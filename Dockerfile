# `yolight serve` for ONNX models, without torch. See docs/serving.md.
FROM python:3.14-slim AS build
WORKDIR /source
RUN pip install --no-cache-dir uv

# The locked dependencies, less those that only training and export need.
COPY pyproject.toml uv.lock ./
RUN uv export --quiet --frozen --extra serve --no-emit-project --output-file requirements.txt \
        --prune torch --prune torchvision --prune pytorch-lightning --prune timm \
        --prune tensorboard --prune kagglehub --prune onnx \
    && uv venv /opt/yolight \
    && uv pip install --python /opt/yolight --compile-bytecode --no-deps -r requirements.txt

COPY README.md LICENSE ./
COPY conf conf
COPY src src
RUN uv pip install --python /opt/yolight --compile-bytecode --no-deps .

FROM python:3.14-slim
COPY --from=build /opt/yolight /opt/yolight
ENV PATH=/opt/yolight/bin:$PATH
RUN useradd --create-home --uid 10001 yolight
USER 10001
WORKDIR /home/yolight
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "from http.client import HTTPConnection; c = HTTPConnection('127.0.0.1', 8000, timeout=5); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
# Every interface of the container; `docker run --publish` decides who can connect.
ENTRYPOINT ["yolight", "serve", "host=0.0.0.0"]
