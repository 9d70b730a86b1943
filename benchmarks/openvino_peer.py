"""DINOv2 in OpenVINO, the fastest peer on a CPU, set up as well as we know how.

The graph has a fixed shape and takes bytes, so nothing is left for Python to do. Converted
networks are kept beside the data sets, in `openvino/`.
"""

import os

os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}  # both would report their use

import numpy as np
import openvino as ov

from benchmarks.harness import data
from lookalike.features.vit.checkpoints import DEVIATION, MEAN

SIDE = 224


def precisions():
    """Those that this CPU has instructions for."""
    abilities = ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ["int8", *(["bf16"] if "BF16" in abilities else []), "f32"]


def converted(name):
    path = data("") / "openvino" / f"{name}.xml"
    if not path.exists():
        import torch
        from transformers import AutoModel

        class ClassToken(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.network = AutoModel.from_pretrained(f"facebook/{name}")

            def forward(self, pixels):
                inputs = (pixels - torch.from_numpy(MEAN)) / torch.from_numpy(DEVIATION)
                return self.network(inputs.permute(0, 3, 1, 2)).pooler_output

        example = torch.zeros((1, SIDE, SIDE, 3), dtype=torch.uint8)
        model = ov.convert_model(ClassToken().eval(), example_input=example, input=example.shape)
        ov.save_model(model, path, compress_to_fp16=False)
    return ov.Core().read_model(path)


def quantised(name, images, images_name):
    """int8, calibrated on up to 300 of the images, as NNCF does by default."""
    path = data("") / "openvino" / f"{name}-int8-{images_name}.xml"
    if not path.exists():
        import nncf

        order = np.random.default_rng(0).permutation(len(images))[:300]
        samples = nncf.Dataset(list(images[order, None]))
        model = nncf.quantize(
            converted(name), samples, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(order)
        )
        ov.save_model(model, path, compress_to_fp16=False)
    return ov.Core().read_model(path)


def compiled(model, precision="int8", hint="THROUGHPUT"):
    """Around int8 products, OpenVINO picks the precision itself."""
    settings = {} if precision == "int8" else {"INFERENCE_PRECISION_HINT": precision}
    return ov.Core().compile_model(model, "CPU", settings | {"PERFORMANCE_HINT": hint})


def embed(network, images):
    """As many requests are in flight as OpenVINO asks for. `images` may decode as it goes."""
    vectors, queue = {}, ov.AsyncInferQueue(network)

    def keep(request, row):
        vectors[row] = request.get_output_tensor().data[0].copy()

    queue.set_callback(keep)
    for row, image in enumerate(images):
        queue.start_async(image[None], row)
    queue.wait_all()
    return np.stack([vectors[row] for row in range(len(vectors))])
