"""Judges a two-finger grasp against a true scene by dense point sampling. It shares no code with the planner."""

from functools import cache

import numpy as np
import trimesh

SAMPLE_COUNT = 30_000
MAX_PENETRATION_M = 0.0005
CONTACT_DEPTH_M = 0.001
MIN_CONTACT_COSINE = np.cos(np.radians(30))


@cache
def sample_surface(part):
    """Return points and normals in the CAD frame."""
    mesh = trimesh.Trimesh(part.vertices + part.centre, part.faces, process=False)
    points, face_indices = trimesh.sample.sample_surface(mesh, SAMPLE_COUNT, seed=0)
    return np.asarray(points), np.asarray(mesh.face_normals[face_indices])


def sample_bin(bin):
    """Return points about 1 mm apart on the floor, the walls and the rim of a bin with vertical walls."""
    half_size = np.array(bin.size) / 2
    x, y = np.meshgrid(*(np.arange(-half - bin.wall_thickness, half + bin.wall_thickness, 0.001) for half in half_size))
    floor = np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size)])
    wall_base = floor[np.any(np.abs(floor[:, :2]) >= half_size, axis=1)]
    walls = [wall_base + [0, 0, z] for z in np.linspace(0, bin.height, int(bin.height / 0.001) + 2)]
    return bin.world_from_bin.apply(np.vstack([floor, *walls]))


def judge_grasp(grasp, gripper, instances, obstacle_points):
    """Return "collision", "not_held", or the index of the held one of `instances`, which are pairs (part, pose)."""
    grasp_from_world = grasp.pose.inverse()
    surfaces = []
    for part, pose in instances:
        points, normals = sample_surface(part)
        grasp_from_cad = grasp_from_world @ pose
        surfaces.append((grasp_from_cad.apply(points), normals @ grasp_from_cad.rotation[1]))
    point_sets = [grasp_from_world.apply(obstacle_points), *(points for points, _ in surfaces)]
    if any(is_colliding(points, grasp.opening, gripper) for points in point_sets):
        return "collision"
    return find_held_instance(surfaces, grasp, gripper)


def is_colliding(points, opening, gripper):
    x, y = np.abs(points[:, :2].T) + MAX_PENETRATION_M
    height = -points[:, 2] - MAX_PENETRATION_M
    is_beside_opening = (y > opening / 2 + 2 * MAX_PENETRATION_M) & (y < opening / 2 + gripper.finger_thickness)
    in_fingers = (x < gripper.finger_width / 2) & is_beside_opening & (height > 0)
    in_palm = (x < gripper.palm_size[0] / 2) & (y < gripper.palm_size[1] / 2) & (height > gripper.finger_length)
    max_height = gripper.finger_length + gripper.palm_size[2] + gripper.approach_distance
    return bool(np.any((in_fingers | in_palm) & (height < max_height)))


def find_held_instance(surfaces, grasp, gripper):
    """Move each finger until it touches. Both must touch the same instance, on a face that opposes the motion."""
    is_outside = grasp.grip == "outside"
    start = grasp.opening / 2 if is_outside else grasp.opening / 2 + gripper.finger_thickness
    direction = -1 if is_outside else 1
    touched_indices = set()
    for side in (-1, 1):
        contacts = []
        for index, (points, normal_y) in enumerate(surfaces):
            travel = direction * (side * points[:, 1] - start)
            in_path = (np.abs(points[:, 0]) < gripper.finger_width / 2) & (points[:, 2] < 0) & (travel > 0)
            if in_path.any():
                contacts.append((travel[in_path].min(), index, travel[in_path], normal_y[in_path]))
        if not contacts:
            return "not_held"
        min_travel, index, travel, normal_y = min(contacts, key=lambda contact: contact[0])
        is_opposing = -direction * side * normal_y[travel < min_travel + CONTACT_DEPTH_M] > MIN_CONTACT_COSINE
        if min_travel > gripper.max_opening / 2 or not is_opposing.any():
            return "not_held"
        touched_indices.add(index)
    return touched_indices.pop() if len(touched_indices) == 1 else "not_held"
