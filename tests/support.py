"""Small data sets with a known answer, and the command line as a user runs it."""

import json
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
from PIL import Image


def blobs(count=120, classes=3, length=8, spread=1.0, seed=0):
    """Vectors around centres that depend on neither `count` nor `seed`."""
    centres = np.random.default_rng(99).normal(size=(classes, length)) * 2
    labels = np.arange(count) % classes
    noise = np.random.default_rng(seed).normal(size=(count, length)) * spread
    return (centres[labels] + noise).astype(np.float32), labels


def picture(label, rng, side=24):
    """Noise, with a bright band whose place gives the class."""
    pixels = rng.integers(0, 120, (side, side, 3), np.uint8)
    pixels[label * 4 : label * 4 + 4] += 130
    return pixels


def write_folders(root, classes=("cats", "dogs"), each=10, seed=0, first_label=0):
    rng = np.random.default_rng(seed)
    for label, name in enumerate(classes, first_label):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(each):
            Image.fromarray(picture(label, rng)).save(root / name / f"{seed}-{number}.png")
    return root


def command(*arguments):
    return [sys.executable, "-m", "lookalike", *map(str, arguments)]


def cli(*arguments, status=0, **options):
    done = subprocess.run(command(*arguments), capture_output=True, encoding="utf-8", **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def fetch(url, body=None, headers=None):
    """The status and the content, from a server of the test's own."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, body, headers or {})) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def assembly(generate, arguments, isa, triple, cpu):
    """Compile generated code for another CPU, without running it."""
    from llvmlite import binding, ir

    from lookalike.compute import simd

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    kinds = [simd.I8.as_pointer() if kind == "p" else simd.I64 for kind in arguments]
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), "generated")
    emit = simd.Emitter(ir.IRBuilder(function.append_basic_block()), isa)
    if (value := generate(emit, *function.args)) is not None:
        emit.store(value, function.args[arguments.index("p")])
    emit.builder.ret_void()
    machine = binding.Target.from_triple(f"{triple}-linux-gnu").create_target_machine(cpu, opt=3)
    parsed = binding.parse_assembly(str(module))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(parsed, passes)
    return machine.emit_assembly(parsed)
