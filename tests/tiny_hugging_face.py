"""Tiny randomly initialised Hugging Face detectors, for tests of `hf:NAME`."""

import torch
from PIL import Image
from support import draw_squares

LABELS = {0: "N/A", 1: "person", 2: "N/A", 3: "car"}
IMAGE = Image.fromarray(draw_squares(100, (150, 70))[0])


def write_tiny_model(directory, architecture="Detr", size=None):
    """Save a model that gives varied boxes and labels on `IMAGE`; return it and its processor."""
    import transformers

    torch.manual_seed(0)
    backbone_config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    layer_settings = {
        f"{part}_{key}": value
        for part in ("encoder", "decoder")
        for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
    }
    config = getattr(transformers, f"{architecture}Config")(
        backbone_config=backbone_config,
        d_model=16,
        num_queries=30,
        id2label=LABELS,
        init_std=0.5,
        **layer_settings,
    )
    model = transformers.AutoModelForObjectDetection.from_config(config).eval()
    processor = getattr(transformers, f"{architecture}ImageProcessor")(
        size=size or {"shortest_edge": 64, "longest_edge": 112}
    )
    inputs = processor(images=IMAGE, return_tensors="pt")
    standardize_layer(model, inputs, model.class_labels_classifier, 0)
    standardize_layer(model, inputs, model.bbox_predictor.layers[-1], torch.tensor([0, 0, -1, -1]))
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return model, processor


@torch.no_grad()
def standardize_layer(model, inputs, layer, target_mean):
    """Rescale `layer` so that its outputs over the queries have `target_mean` and unit variance."""
    outputs = []
    with layer.register_forward_hook(lambda module, arguments, output: outputs.append(output[0])):
        model(**inputs)
    deviation, mean = torch.std_mean(outputs[0], 0)
    layer.weight /= deviation[:, None]
    layer.bias.copy_((layer.bias - mean) / deviation + target_mean)
