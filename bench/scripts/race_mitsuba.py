#!/usr/bin/env python3
"""Time to equal error: idlegrid against Mitsuba 3 on one of the reference scenes, in one run.

usage: race_mitsuba.py SCENE.glb [--idlegrid PATH] [--device native|opencl] [--size N] [--samples N]
Install first: pip install mitsuba numpy scipy OpenEXR; and Debian's libllvm19 (older ones crash).

Mitsuba runs its fastest CPU set-up (vectorised, Embree, a stratified sampler), timed without loading or
compiling. idlegrid is timed from submission to finished file, after one warm-up. Each renders twice with
different seeds, in turn; the difference between the two pictures gives its variance.
speedup = Mitsuba's time x variance over idlegrid's. Without --idlegrid, only Mitsuba is timed.
On a shared machine one run can be 20 % off: take the median of three.
"""

import argparse
import glob
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import OpenEXR
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter
from scipy.spatial.transform import Rotation

for library in glob.glob("/usr/lib/*/libLLVM-19.so"):
    os.environ.setdefault("DRJIT_LIBLLVM_PATH", library)
import mitsuba as mi  # noqa: E402

Array = NDArray[Any]
Document = dict[str, Any]
# The seconds that a render took, and its picture.
Timed = tuple[float, Array]


def read_glb(path: str) -> tuple[Document, Callable[[int, str], Array]]:
    """The document and an accessor reader; enough for the reference scenes, not for glTF at large."""
    with open(path, "rb") as file:
        data = file.read()
    length = int.from_bytes(data[12:16], "little")
    document = json.loads(data[20 : 20 + length])

    def triples(index: int, dtype: str) -> Array:
        view = document["bufferViews"][document["accessors"][index]["bufferView"]]
        start = 28 + length + view["byteOffset"]
        return np.frombuffer(data[start : start + view["byteLength"]], dtype).reshape(-1, 3)

    return document, triples


def placed_nodes(document: Document, indices: list[int], parent: Array) -> Iterator[tuple[Document, Array]]:
    for node in (document["nodes"][i] for i in indices):
        local = np.eye(4)
        local[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get(
            "scale", 1
        )
        local[:3, 3] = node.get("translation", 0)
        yield node, parent @ local
        yield from placed_nodes(document, node.get("children", []), parent @ local)


def mitsuba_scene(path: str, size: int, samples: int, sampler: str) -> Any:
    document, triples = read_glb(path)
    scene: dict[str, Any] = {"type": "scene", "integrator": {"type": "path", "max_depth": -1, "rr_depth": 5}}
    bsdfs = [
        mi.load_dict(
            {
                "type": "twosided",
                "inner": {
                    "type": "diffuse",
                    "reflectance": {"type": "rgb", "value": m["pbrMetallicRoughness"]["baseColorFactor"][:3]},
                },
            }
        )
        for m in document["materials"]
    ]
    for node, world in placed_nodes(document, document["scenes"][0]["nodes"], np.eye(4)):
        if "camera" in node:
            scene["sensor"] = {
                "type": "perspective",
                "fov_axis": "y",
                "near_clip": 0.01,
                "fov": np.degrees(document["cameras"][0]["perspective"]["yfov"]),
                "to_world": mi.ScalarTransform4f((world @ np.diag([-1, 1, -1, 1])).tolist()),
                "sampler": {"type": sampler, "sample_count": samples},
                "film": {"type": "hdrfilm", "width": size, "height": size, "rfilter": {"type": "box"}},
            }
        for primitive in document["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
            vertices = triples(primitive["attributes"]["POSITION"], "<f4") @ world[:3, :3].T + world[:3, 3]
            faces = triples(primitive["indices"], "<u2")[:, :: -1 if np.linalg.det(world) < 0 else 1]
            material = document["materials"][primitive["material"]]
            properties = mi.Properties()
            properties["bsdf"] = bsdfs[primitive["material"]]
            if "emissiveFactor" in material:
                strength = material["extensions"]["KHR_materials_emissive_strength"]["emissiveStrength"]
                radiance = [strength * c for c in material["emissiveFactor"]]
                properties["emitter"] = mi.load_dict(
                    {"type": "area", "radiance": {"type": "rgb", "value": radiance}}
                )
            mesh = mi.Mesh(f"mesh{len(scene)}", len(vertices), len(faces), props=properties)
            buffers = mi.traverse(mesh)
            buffers["vertex_positions"] = vertices.astype(np.float32).ravel()
            buffers["faces"] = faces.astype(np.uint32).ravel()
            buffers.update()
            scene[f"mesh{len(scene)}"] = mesh
    return mi.load_dict(scene)


def render_mitsuba(scene: Any, seed: int) -> Timed:
    start = time.perf_counter()
    image = np.array(mi.render(scene, seed=seed))
    return time.perf_counter() - start, image


def render_idlegrid(args: argparse.Namespace, seed: int) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        out = os.path.join(folder, "out.exr")
        command = [
            args.idlegrid,
            "render",
            args.scene,
            "-o",
            out,
            "--size",
            f"{args.size}x{args.size}",
            "--json",
            "--samples",
            str(args.samples),
            "--seed",
            str(seed),
            "--device",
            args.device,
        ]
        report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[
            -1
        ]
        channels = OpenEXR.File(out, separate_channels=True).channels()
        return json.loads(report)["seconds"], np.stack([channels[c].pixels for c in "RGB"], -1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scene")
    parser.add_argument("--idlegrid")
    parser.add_argument("--device", default="native")
    parser.add_argument("--size", type=int, default=192)
    parser.add_argument("--samples", type=int, default=256)
    parser.add_argument("--variant", default="llvm_ad_rgb", help="Mitsuba's variant")
    parser.add_argument("--sampler", default="multijitter", help="Mitsuba's sampler")
    args = parser.parse_args()

    mi.set_variant(args.variant)
    scene = mitsuba_scene(args.scene, args.size, args.samples, args.sampler)
    renderers: dict[str, Callable[[int], Timed]] = {"mitsuba": lambda seed: render_mitsuba(scene, seed)}
    if args.idlegrid:
        renderers["idlegrid"] = lambda seed: render_idlegrid(args, seed)
    # The first round is the warm-up.
    rounds = [{name: render(seed) for name, render in renderers.items()} for seed in (1, 2, 3)][1:]

    truth = (rounds[0]["mitsuba"][1] + rounds[1]["mitsuba"][1]) / 2
    weight = 1 / (uniform_filter(truth, (3, 3, 1)) ** 2 + 0.01)
    figures: dict[str, Any] = {}
    cost = {}
    for name in renderers:
        (time_a, a), (time_b, b) = rounds[0][name], rounds[1][name]
        variance = float(np.mean(weight * (a - b) ** 2) / 2)
        seconds = min(time_a, time_b)
        if variance == 0 or not abs(a.mean() / truth.mean() - 1) < 0.015:
            sys.exit(f"{name} ignores its seed, or draws a different picture")
        cost[name] = seconds * variance
        figures[name] = {
            "samples_per_second": round(args.size**2 * args.samples / seconds),
            "variance": float(f"{variance:.3g}"),
        }
    if args.idlegrid:
        figures["speedup"] = round(cost["mitsuba"] / cost["idlegrid"], 2)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
