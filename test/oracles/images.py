"""Expected prompt ids, pixels, image rows and logits, from transformers in float32. It needs "pillow<13".

Reads {"jobs": [...], "sizes": [[width, height], ...]} on standard input. A job has a `name`, a model `folder`, the
`content` of one user message, in which an image is {"file": base64}, and the `stride` of the values to report. With
`edge`, tiles are cut from an image of that size. With `inputsOnly`, the model is not run.
"""

import ast
import base64
import hashlib
import io
import itertools
import json
import math
import pathlib
import sys

import numpy
import PIL
import torch
import transformers
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer, Idefics3Processor
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl import image_processing_pil_qwen2_vl as qwen

assert int(PIL.__version__.split(".")[0]) < 13, "Pillow 13 resizes some shapes down first, which rounds otherwise"


def muse_function(name):
    """Its module needs torchvision, though only to resize, for which Pillow is the reference anyway."""
    path = pathlib.Path(transformers.__file__).parent / "models/muse_glimmer/image_processing_muse_glimmer.py"
    node = next(node for node in ast.walk(ast.parse(path.read_text())) if getattr(node, "name", None) == name)
    scope = {"itertools": itertools, "math": math, "torch": torch}
    exec(ast.unparse(node), scope)
    return scope[name]


smart_resize, patchify = muse_function("smart_resize"), muse_function("patchify")


def muse_inputs(tokenizer, text, images):
    views, patches, grids = [], [], []
    pieces = text.split("<|patch|>")
    for at, image in enumerate(images):
        height, width = smart_resize(image.height, image.width, 28, 4096)
        views.append(numpy.array(image.resize((width, height), Image.LANCZOS)))
        flat, rows, columns = patchify(None, torch.tensor(views[-1]).permute(2, 0, 1)[None].contiguous() / 127.5 - 1, 14, 2)
        patches.append(flat[0])
        grids.append([1, rows, columns])
        pieces[at] += "<|image_start|>" + "<|patch|>" * (rows * columns // 4) + "<|image_end|>"
    ids = tokenizer("".join(pieces), return_tensors="pt").input_ids
    return views, {"input_ids": ids, "pixel_values": torch.cat(patches), "image_grid_thw": torch.tensor(grids)}


def smolvlm_inputs(job, config, tokenizer, text, images):
    changes = {"size": {"longest_edge": job["edge"]}} if "edge" in job else {}
    tower = config.vision_config
    rows = (tower.image_size // tower.patch_size // config.scale_factor) ** 2
    resizer = Idefics3ImageProcessorPil.from_pretrained(job["folder"], **changes)
    inputs = Idefics3Processor(resizer, tokenizer, image_seq_len=rows)(text=text, images=images, return_tensors="pt")
    views = ((inputs.pixel_values[0] + 1) * 127.5).round().byte().permute(0, 2, 3, 1).numpy()
    return views, {name: inputs[name] for name in ("input_ids", "pixel_values", "pixel_attention_mask")}


def qwen_inputs(job, config, tokenizer, text, images):
    inputs = dict(qwen.Qwen2VLImageProcessorPil.from_pretrained(job["folder"])(images=images, return_tensors="pt"))
    grids = inputs["image_grid_thw"][:, 1:].tolist()
    views, pieces = [], text.split("<|image_pad|>")
    for at, ((rows, columns), patches) in enumerate(zip(grids, inputs["pixel_values"].split([a * b for a, b in grids]))):
        cells = patches.view(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)[:, :, :, :, :, 0]
        views.append(((cells.permute(0, 2, 5, 1, 3, 6, 4) + 1) * 127.5).round().byte().numpy())
        pieces[at] += "<|image_pad|>" * (rows * columns // 4)
    ids = tokenizer("".join(pieces), return_tensors="pt").input_ids
    return views, inputs | {"input_ids": ids, "mm_token_type_ids": (ids == config.image_token_id).int()}


def qwen_size(width, height):
    try:
        return dict(zip(("height", "width"), qwen.smart_resize(height, width, 32, 65536, 4096 * 1024)))
    except ValueError:
        return None


def run(job):
    config, tokenizer = AutoConfig.from_pretrained(job["folder"]), AutoTokenizer.from_pretrained(job["folder"])
    content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in job["content"]]
    text = tokenizer.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False)
    images = [Image.open(io.BytesIO(base64.b64decode(part["file"]))) for part in job["content"] if isinstance(part, dict)]
    if config.model_type == "idefics3":
        views, inputs = smolvlm_inputs(job, config, tokenizer, text, images)
    elif config.model_type == "qwen3_5":
        views, inputs = qwen_inputs(job, config, tokenizer, text, images)
    else:
        views, inputs = muse_inputs(tokenizer, text, images)
    ids = inputs["input_ids"][0]
    reading = {"ids": ids.tolist(), "pixels": [hashlib.sha256(view.tobytes()).hexdigest() for view in views]}
    if job.get("inputsOnly"):
        return reading

    model, loading = AutoModelForImageTextToText.from_pretrained(
        job["folder"], dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(loading.values()), loading
    output = model(**inputs, output_hidden_states=True)
    rows = output.hidden_states[0][0, ids == config.image_token_id]
    for name, values in {"rows": rows.flatten(), "logits": output.logits[0, -1]}.items():
        reading[name] = [round(value, 4) for value in values[:: job["stride"]].tolist()]
    return reading


order = json.load(sys.stdin)
torch.set_num_threads(1)
with torch.no_grad():
    results = {job["name"]: run(job) for job in order["jobs"]}
results["grids"] = [[side // 28 for side in smart_resize(height, width, 28, 4096)] for width, height in order["sizes"]]
results["qwenSizes"] = [qwen_size(*size) for size in order["sizes"]]
json.dump(results, sys.stdout)
