// Run one full export in onnxruntime-web, for benchmarks.onnx_runtimes.
// node onnx_runner.mjs NPM_DIRECTORY MODEL INPUT.bin SHAPE_JSON OUTPUT.json

import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";

const [npmDirectory, modelPath, inputPath, shape, outputPath] = process.argv.slice(2);
const ort = createRequire(`${npmDirectory}/`)("onnxruntime-web");
ort.env.wasm.numThreads = 1;

const session = await ort.InferenceSession.create(readFileSync(modelPath));
const images = new ort.Tensor("uint8", new Uint8Array(readFileSync(inputPath)), JSON.parse(shape));
const { boxes, class_scores } = await session.run({ images });
writeFileSync(outputPath, JSON.stringify({ boxes: [...boxes.data], class_scores: [...class_scores.data] }));
