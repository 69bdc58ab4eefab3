"""Quantises a model's folder with each method's own library.

Usage: quantize_folder.py FOLDER OUT CASE...

For each case it writes OUT/CASE, and OUT/CASE-floats with the weights that the library says those stand for.
test/numerics/quantized-folders.full.test.ts runs it.
"""

import importlib.util
import json
import shutil
import sys
import types
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, FineGrainedFP8Config

GROUP = 64


def skip_package_init(*names):
    """These packages import classes that transformers has dropped, but the modules that are used here do not."""
    for name in (name for name in names if name not in sys.modules):
        package = types.ModuleType(name)
        package.__path__ = importlib.util.find_spec(name).submodule_search_locations
        sys.modules[name] = package


def linears(model):
    return [(name, layer) for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear) and ".layers." in name]


def replace_linears(model, pack):
    """`pack` gives a layer's tensors, and leaves the dequantised weight in the layer."""
    packed = {name: pack(layer) for name, layer in linears(model)}
    floats = model.state_dict()
    kept = {name: value for name, value in floats.items() if name.removesuffix(".weight") not in packed}
    return kept | {f"{name}.{key}": value for name, parts in packed.items() for key, value in parts.items()}, floats


def fp8(model):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=(64, 128))
    quantizer = types.SimpleNamespace(quantization_config=config)

    def pack(layer):
        codes, scales = Fp8Quantize(quantizer).convert({"layer.weight": layer.weight}).values()
        layer.weight.copy_(Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32))
        return {"weight": codes, "weight_scale_inv": scales}

    return *replace_linears(model, pack), json.loads(config.to_json_string())


def awq(model):
    skip_package_init("awq", "awq.modules", "awq.quantize")
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    def pack(layer):
        groups = layer.weight.unflatten(1, (-1, GROUP))
        scales = ((groups.amax(2) - groups.amin(2)) / 15).half().float()
        zeros = (-groups.amin(2) / scales).round().clamp(0, 15)
        codes = (groups / scales[..., None] + zeros[..., None]).round().clamp(0, 15)
        layer.weight.copy_(((codes - zeros[..., None]) * scales[..., None]).flatten(1))
        packed = WQLinear_GEMM.from_linear(layer, 4, GROUP, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
        layer.weight.copy_(dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, GROUP).T)
        return packed.state_dict()

    config = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm", "zero_point": True}
    return *replace_linears(model, pack), config


def gptq(model, bits, symmetric, activation_order):
    skip_package_init("auto_gptq")
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear
    from auto_gptq.quantization import GPTQ

    torch.cuda.synchronize = lambda: None

    def pack(layer):
        solver = GPTQ(layer)
        solver.quantizer.configure(bits, perchannel=True, sym=symmetric)
        solver.add_batch(torch.randn(1, 512, layer.in_features), None)
        scales, zeros, groups = solver.fasterquant(group_size=GROUP, actorder=activation_order)
        packed = QuantLinear(bits, GROUP, layer.in_features, layer.out_features, False)
        packed.pack(layer, scales, zeros, groups)
        packed.scales = packed.scales.half().float()
        layer.weight.copy_(packed(torch.eye(layer.in_features)).T)
        return packed.state_dict() | {"scales": packed.scales.half()}

    config = {"quant_method": "gptq", "bits": bits, "group_size": GROUP, "sym": symmetric, "desc_act": activation_order}
    return *replace_linears(model, pack), config


def compressed(model, preset):
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    apply_quantization_config(model, QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"]))
    for _, layer in linears(model):
        down, across = layer.weight_scale.shape if layer.weight_scale.dim() == 2 else (1, 1)
        blocks = layer.weight.unflatten(1, (across, -1)).unflatten(0, (down, -1))
        overall = None
        if hasattr(layer, "weight_global_scale"):
            overall = layer.weight_global_scale.copy_(generate_gparam(blocks.min(), blocks.max()))
        scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), layer.quantization_scheme.weights, overall)
        # Real folders hold scales of 16 bits.
        layer.weight_scale.copy_(scales.float().bfloat16().reshape(layer.weight_scale.shape))
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.copy_(zeros.reshape(layer.weight_zero_point.shape))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    packed = {name: value.clone() for name, value in model.state_dict().items()}
    config = compressor.quantization_config.model_dump(mode="json")
    compressor.decompress_model(model)
    return packed, {name: value for name, value in model.state_dict().items() if name.endswith(".weight")}, config


def modelopt(model, recipe, out):
    from modelopt.torch import export, quantization

    quantization.quantize(model, getattr(quantization, recipe), lambda model: model(torch.arange(64)[None]))
    floats = {name: value.clone() for name, value in model.state_dict().items() if name.endswith(".weight")}
    model.config.architectures = [type(model).__name__]
    export.export_hf_checkpoint(model, export_dir=out)
    for name, layer in linears(model):
        floats[f"{name}.weight"] = dequantized_by_modelopt(layer)
    return None, floats, None


def dequantized_by_modelopt(layer):
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    shape = torch.Size((layer.out_features, layer.in_features))
    if layer.weight.dtype != torch.uint8:
        return FP8QTensor(shape, torch.float32, layer.weight.data).dequantize(scale=layer.weight_scale)
    scales = {"scale": layer.weight_scale, "double_scale": layer.weight_scale_2, "block_sizes": {-1: 16}}
    return NVFP4QTensor(shape, torch.float32, layer.weight.data).dequantize(**scales)


def quantize(model, case, out):
    method, _, variant = case.partition("-")
    if method == "gptq":
        return gptq(model, 8 if "8" in variant else 4, "asym" not in variant, "actorder" in variant)
    if method == "compressed":
        return compressed(model, variant)
    if method == "modelopt":
        return modelopt(model, f"{variant}_DEFAULT_CFG", out)
    return {"fp8": fp8, "awq": awq}[method](model)


def save(folder, tensors, quantization_config=None):
    save_file({name: value.contiguous() for name, value in tensors.items()}, folder / "model.safetensors")
    if quantization_config:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization_config}))


def main(source, out, *cases):
    for case in cases:
        torch.manual_seed(0)
        packed_folder, float_folder = (Path(shutil.copytree(source, f"{out}/{name}")) for name in (case, f"{case}-floats"))
        model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        packed, floats, config = quantize(model, case, packed_folder)
        save(float_folder, {name: value.float() for name, value in floats.items()})
        if packed:
            save(packed_folder, packed, config)


with torch.no_grad():
    main(*sys.argv[1:])
