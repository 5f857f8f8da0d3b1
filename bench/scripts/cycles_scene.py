"""Renders a model with Blender's Cycles, using the same camera, panorama and pixel filter as idlegrid."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from equal_error import Picture, read_exr
from mathutils import Vector

# From the front, the right and above, in Blender's axes.
VIEW_FROM = Vector((0.55, -0.8, 0.42)).normalized()
FOV_DEGREES = 30
# Russian roulette ends paths long before this.
BOUNCES = 128


def in_gltf_axes(point: Any) -> str:
    return f"{point.x},{point.z},{-point.y}"


@dataclass
class Shot:
    """The scene that Blender has loaded, and the flags that give idlegrid the same view."""

    scene: Any
    flags: list[str]

    def render(self, samples: int, seed: int, out: Path) -> tuple[float, Picture]:
        self.scene.cycles.samples = samples
        self.scene.cycles.seed = seed
        # Without this, a scene that is kept between renders ignores the new samples and seed.
        self.scene.update_tag()
        start = time.perf_counter()
        bpy.ops.render.render()
        seconds = time.perf_counter() - start
        bpy.data.images["Render Result"].save_render(str(out))
        return seconds, read_exr(out)


def import_model(model: Path) -> None:
    bpy.ops.wm.read_factory_settings(use_empty=True)
    if model.suffix.lower() == ".obj":
        bpy.ops.wm.obj_import(filepath=str(model))
    else:
        bpy.ops.import_scene.gltf(
            filepath=str(model), export_import_convert_lighting_mode="COMPAT", disable_bone_shape=True
        )
    # idlegrid draws a single picture with every skeleton in its rest pose.
    for armature in bpy.data.armatures:
        armature.pose_position = "REST"


def add_camera(scene: Any, zoom: float) -> list[str]:
    graph = bpy.context.evaluated_depsgraph_get()
    meshes = (
        (each.matrix_world, each.object) for each in graph.object_instances if each.object.type == "MESH"
    )
    corners = np.array([world @ Vector(corner) for world, mesh in meshes for corner in mesh.bound_box])
    low, high = Vector(corners.min(0)), Vector(corners.max(0))
    target = (low + high) / 2
    distance = (high - low).length / 2 / math.tan(math.radians(FOV_DEGREES) / 2) / zoom
    lens = bpy.data.cameras.new("view")
    lens.sensor_fit = "VERTICAL"
    lens.angle_y = math.radians(FOV_DEGREES)
    lens.clip_start, lens.clip_end = distance / 1000, distance * 10
    scene.camera = bpy.data.objects.new("view", lens)
    scene.camera.location = eye = target + VIEW_FROM * distance
    scene.camera.rotation_euler = VIEW_FROM.to_track_quat("Z", "Y").to_euler()
    scene.collection.objects.link(scene.camera)
    return [f"--eye={in_gltf_axes(eye)}", f"--look-at={in_gltf_axes(target)}", f"--fov={FOV_DEGREES}"]


def add_panorama(scene: Any, panorama: Path) -> list[str]:
    scene.world = bpy.data.worlds.new("panorama")
    tree = scene.world.node_tree
    texture = tree.nodes.new("ShaderNodeTexEnvironment")
    texture.image = bpy.data.images.load(str(panorama))
    tree.links.new(texture.outputs["Color"], tree.nodes["Background"].inputs["Color"])
    return [f"--environment={panorama}"]


def load(model: Path, panorama: Path, size: tuple[int, int], zoom: float) -> Shot:
    import_model(model.absolute())
    scene = bpy.context.scene
    render = scene.render
    cycles = scene.cycles
    render.engine = "CYCLES"
    render.use_persistent_data = True
    render.resolution_x, render.resolution_y = size
    render.image_settings.file_format = "OPEN_EXR"
    render.image_settings.color_depth = "32"
    cycles.use_denoising = cycles.use_adaptive_sampling = False
    cycles.pixel_filter_type = "BOX"
    cycles.sample_clamp_indirect = cycles.blur_glossy = 0
    cycles.max_bounces = cycles.diffuse_bounces = cycles.glossy_bounces = BOUNCES
    cycles.transmission_bounces = cycles.transparent_max_bounces = BOUNCES
    flags = add_camera(scene, zoom) + add_panorama(scene, panorama.absolute())
    return Shot(scene, [*flags, f"--size={size[0]}x{size[1]}"])
