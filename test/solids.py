"""Meshes in millimetres whose shape and symmetry are known by construction."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from robust_perception.geometry.part import Part


def make_box(size, center=(0, 0, 0)):
    return trimesh.creation.box(size).apply_translation(center)


def make_cylinder(radius, height, center=(0, 0, 0), sections=48):
    return trimesh.creation.cylinder(radius, height, sections=sections).apply_translation(center)


def subtract_solids(solid, *tools):
    for tool in tools:
        solid = solid.difference(tool)
    return solid


def make_sleeve(chamfer=0.0, sections=48):
    profile = [(12, -15), (20, -15), (20, 15 - chamfer), (20 - chamfer, 15), (12, 15), (12, -15)]
    return trimesh.creation.revolve(list(dict.fromkeys(profile)) + profile[:1], sections=sections)


def make_circle_points(count, radius):
    angles = 2 * np.pi * np.arange(count) / count + 0.3
    return radius * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])


def make_flange(hole_count, has_hub=True):
    disc = make_cylinder(35, 6).union(make_cylinder(14, 16, (0, 0, 8))) if has_hub else make_cylinder(35, 6)
    return subtract_solids(disc, *[make_cylinder(2.5, 40, center, 20) for center in make_circle_points(hole_count, 27)])


def make_bracket():
    """Return an asymmetric L-bracket with unequal legs and one hole."""
    return subtract_solids(
        make_box((60, 40, 6)).union(make_box((6, 40, 34), (-27, 0, 14))), make_cylinder(5, 20, (12, 8, 0), 24)
    )


def transform_randomly(solid, seed):
    """Return the solid in a random pose far from the origin, and that pose's rotation."""
    rng = np.random.default_rng(seed)
    rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return trimesh.Trimesh(solid.vertices @ rotation.T + rng.normal(0, 300, 3), solid.faces, process=False), rotation


def make_part(solid, declared=(), name="part"):
    return Part.from_mesh(name, np.array(solid.vertices) / 1000, np.array(solid.faces), declared=declared)


def format_step_file(solid, prefix=".MILLI."):
    """Return the text of a STEP file with the solid as a faceted boundary representation."""
    lines = []

    def add_entity(entity):
        lines.append(f"#{len(lines) + 1}={entity};")
        return f"#{len(lines)}"

    def add_vector(entity_type, values):
        return add_entity("{}('',({:.9f},{:.9f},{:.9f}))".format(entity_type, *values))

    points = [add_vector("CARTESIAN_POINT", vertex) for vertex in solid.vertices]
    faces = []
    for (a, b, c), normal in zip(solid.faces, solid.face_normals, strict=True):
        axes = add_entity(f"AXIS2_PLACEMENT_3D('',{points[a]},{add_vector('DIRECTION', normal)},$)")
        loop = add_entity(f"POLY_LOOP('',({points[a]},{points[b]},{points[c]}))")
        bound = add_entity(f"FACE_OUTER_BOUND('',{loop},.T.)")
        plane = add_entity(f"PLANE('',{axes})")
        faces.append(add_entity(f"FACE_SURFACE('',({bound}),{plane},.T.)"))
    shell = add_entity(f"CLOSED_SHELL('',({','.join(faces)}))")
    body = add_entity(f"FACETED_BREP('',{shell})")
    length = add_entity(f"(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT({prefix},.METRE.))")
    angle = add_entity("(NAMED_UNIT(*)PLANE_ANGLE_UNIT()SI_UNIT($,.RADIAN.))")
    units = f"GLOBAL_UNIT_ASSIGNED_CONTEXT(({length},{angle}))"
    context = add_entity(f"(GEOMETRIC_REPRESENTATION_CONTEXT(3){units}REPRESENTATION_CONTEXT('',''))")
    shape = add_entity(f"FACETED_BREP_SHAPE_REPRESENTATION('',({body}),{context})")
    application = add_entity("APPLICATION_CONTEXT('automotive design')")
    product_context = add_entity(f"PRODUCT_CONTEXT('',{application},'mechanical')")
    product = add_entity(f"PRODUCT('part','part','',({product_context}))")
    version = add_entity(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
    definition_context = add_entity(f"PRODUCT_DEFINITION_CONTEXT('part definition',{application},'design')")
    definition = add_entity(f"PRODUCT_DEFINITION('design','',{version},{definition_context})")
    product_shape = add_entity(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")
    add_entity(f"SHAPE_DEFINITION_REPRESENTATION({product_shape},{shape})")
    header = "FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"
    return "\n".join(["ISO-10303-21;", "HEADER;", header, "ENDSEC;", "DATA;", *lines, "ENDSEC;", "END-ISO-10303-21;"])
