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
from transformers.models.gemma3.image_processing_pil_gemma3 import Gemma3ImageProcessorPil
from transformers.models.gemma4 import image_processing_pil_gemma4 as gemma4
from transformers.models.gemma4_unified import modeling_gemma4_unified as unified
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl import image_processing_pil_qwen2_vl as qwen

assert int(PIL.__version__.split(".")[0]) < 13, "Pillow 13 resizes some shapes down first, which rounds otherwise"


def processor_function(family, name):
    """Its module needs torchvision, though only to resize, for which Pillow is the reference anyway."""
    path = pathlib.Path(transformers.__file__).parent / f"models/{family}/image_processing_{family}.py"
    node = next(node for node in ast.walk(ast.parse(path.read_text())) if getattr(node, "name", None) == name)
    scope = {"itertools": itertools, "math": math, "torch": torch}
    exec(ast.unparse(node), scope)
    return scope[name]


smart_resize, patchify = (processor_function("muse_glimmer", name) for name in ("smart_resize", "patchify"))
patches_merge = processor_function("gemma4_unified", "patches_merge")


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


def gemma3_inputs(job, config, tokenizer, text, images):
    pixels = Gemma3ImageProcessorPil.from_pretrained(job["folder"])(images=images, return_tensors="pt").pixel_values
    rows = "<image_soft_token>" * config.mm_tokens_per_image
    ids = tokenizer(text.replace("<start_of_image>", f"\n\n<start_of_image>{rows}<end_of_image>\n\n"), return_tensors="pt").input_ids
    views = ((pixels + 1) * 127.5).round().byte().permute(0, 2, 3, 1).numpy()
    return views, {"input_ids": ids, "pixel_values": pixels, "token_type_ids": (ids == config.image_token_id).int()}


def gemma4_inputs(job, config, tokenizer, text, images):
    processor = gemma4.Gemma4ImageProcessorPil.from_pretrained(job["folder"])
    inputs = dict(processor(images=images, return_tensors="pt"))
    views, pieces, side = [], text.split("<|image|>"), processor.patch_size
    for at, count in enumerate(inputs.pop("num_soft_tokens_per_image").tolist()):
        columns, rows = (inputs["image_position_ids"][at].max(0).values + 1).tolist()
        patches = inputs["pixel_values"][at, : rows * columns].view(rows, columns, side, side, 3)
        views.append((patches.permute(0, 2, 1, 3, 4) * 255).round().byte().numpy())
        pieces[at] += "<|image>" + "<|image|>" * count + "<image|>"
    ids = tokenizer("".join(pieces), return_tensors="pt").input_ids
    inputs |= {"input_ids": ids, "mm_token_type_ids": (ids == config.image_token_id).int()}
    if config.model_type == "gemma4_unified":
        inputs |= merged_patches(inputs, processor.max_soft_tokens) | {"attention_mask": generation_masks(config, inputs)}
    return views, inputs


def merged_patches(inputs, most):
    values, places = torch.zeros(0), torch.zeros(0, dtype=torch.long)
    for patches, positions in zip(inputs["pixel_values"], inputs["image_position_ids"]):
        real = positions[:, 0] >= 0
        cells, at = patches_merge(patches[real][None], positions[real][None], int(real.sum()) // 9)
        spare = (0, 0, 0, most - cells.shape[1])
        values = torch.cat([values, torch.nn.functional.pad(cells, spare)])
        places = torch.cat([places, torch.nn.functional.pad(at, spare, value=-1)])
    return {"pixel_values": values, "image_position_ids": places}


def generation_masks(config, inputs):
    """The masks of `generate`. Left alone, `forward` would let an image see itself in global layers too."""
    text, length = config.get_text_config(), inputs["input_ids"].shape[1]
    text._attn_implementation = "eager"
    blocks = unified.get_block_sequence_ids_for_mask(inputs["mm_token_type_ids"], "cpu")
    return unified.create_masks_for_vision_model(text, torch.zeros(1, length, 1), None, None, torch.arange(length)[None], blocks)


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
    elif config.model_type.startswith("gemma"):
        views, inputs = (gemma3_inputs if config.model_type == "gemma3" else gemma4_inputs)(job, config, tokenizer, text, images)
    else:
        views, inputs = muse_inputs(tokenizer, text, images)
    ids = inputs["input_ids"][0]
    reading = {"ids": ids.tolist(), "pixels": [hashlib.sha256(view.tobytes()).hexdigest() for view in views]}
    if config.model_type == "gemma3":
        # A GGUF lacks the token for a row, so another stands in for it. No network reads it.
        reading["ids"] = ids.masked_fill(ids == config.image_token_id, tokenizer.convert_tokens_to_ids("<start_of_image>")).tolist()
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
results["gemmaSizes"] = [
    dict(zip(("height", "width"), gemma4.get_aspect_ratio_preserving_size(height, width, 16, 280 * 9, 3)))
    for width, height in order["sizes"]
]
json.dump(results, sys.stdout)
