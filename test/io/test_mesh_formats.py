"""An L-shaped prism with concave end faces, in each format and as other programs save it."""

import io
import struct
import zipfile

import numpy as np
import pytest
import trimesh

from robust_perception.errors import InputError
from robust_perception.io.cad import load_part

OUTLINE = [(60, 0), (60, 10), (10, 10), (10, 45), (0, 45), (0, 0)]
VERTICES = np.array([(x, y, z) for z in (0, 30) for x, y in OUTLINE], float)
SIDES = [[index, (index + 1) % 6, (index + 1) % 6 + 6, index + 6] for index in range(6)]
POLYGONS = [*SIDES, [6, 7, 8, 9, 10, 11], [0, 5, 4, 3, 2, 1]]
QUADS = [*SIDES, [11, 6, 7, 8], [11, 8, 9, 10], [2, 1, 0, 5], [4, 3, 2, 5]]
SOLID = trimesh.Trimesh(VERTICES, np.array(QUADS)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
ASCII_STL = SOLID.export(file_type="stl_ascii")
AREA_MM2 = 2 * 950 + 210 * 30
VOLUME_MM3 = 950 * 30


def join_numbers(values, separator=" "):
    return separator.join(map(str, np.ravel(values).tolist()))


def format_obj(x_offset=0):
    lines = ["o Träger", *(f"v\t{join_numbers(vertex + [x_offset, 0, 0])}" for vertex in VERTICES), "vn 0 0 1"]
    lines += ["f " + " ".join(f"{index - 12}//-1" for index in polygon) + " # face" for polygon in POLYGONS]
    return "\n".join(lines) + "\n"


def format_ply(file_format):
    lines = ["ply", f"format {file_format} 1.0", "comment Träger", "element vertex 12"]
    lines += [*(f"property float {axis}" for axis in "xyz"), "element face 8"]
    lines += ["property list uchar int vertex_indices", "property uchar flags", "end_header\n"]
    header = "\n".join(lines).encode("cp1252")
    rows = [[len(polygon), *polygon, 7] for polygon in POLYGONS]
    if file_format == "ascii":
        return header + "".join(f"{join_numbers(row)}\r\n" for row in [*VERTICES, *rows]).encode()
    order = ">" if "big" in file_format else "<"
    faces = b"".join(struct.pack(f"{order}B{row[0]}iB", *row) for row in rows)
    return header + VERTICES.astype(f"{order}f4").tobytes() + faces + b"\n"


def format_collada():
    """The file is in centimetres, and a node doubles the geometry's size."""
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit meter="0.01" name="cm"/><up_axis>Y_UP</up_axis></asset>
<library_geometries><geometry id="g"><mesh>
<source id="p"><float_array id="a" count="36">{join_numbers(VERTICES / 20)}</float_array>
<technique_common><accessor source="#a" count="12" stride="3">
<param name="X" type="float"/><param name="Y" type="float"/><param name="Z" type="float"/>
</accessor></technique_common></source>
<vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
<polylist count="8"><input semantic="VERTEX" source="#v" offset="0"/>
<vcount>4 4 4 4 4 4 6 6</vcount><p>{join_numbers(np.concatenate(POLYGONS))}</p></polylist>
</mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="s">
<node id="n"><scale>2 2 2</scale><instance_geometry url="#g"/></node>
</visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#s"/></scene></COLLADA>""".encode()


def format_3mf():
    """The file is in inches."""
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in SOLID.vertices / 25.4)
    triangles = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in SOLID.faces)
    model = f"""<model unit="inch" xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02"><resources>
<object id="1" type="model"><mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh></object>
</resources><build><item objectid="1"/></build></model>"""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("3D/3dmodel.model", model)
    return file.getvalue()


def format_iges(unit_fields, unit_mm):
    """Each quad is a bilinear B-spline surface (entity 128)."""
    pytest.importorskip("cascadio")
    global_lines = [
        f"1H,,1H;,1Hp,1Hp,1Hp,1Hp,32,38,6,308,15,1Hp,1.,{unit_fields},1,1.,",
        "13H270101.000000,1E-6,9.,,,11,0;",
    ]
    sections = {"S": [""], "G": global_lines, "D": [], "P": []}
    for quad in QUADS:
        corners = [join_numbers(VERTICES[quad[index]] / unit_mm, ",") + "," for index in (0, 1, 3, 2)]
        lines = ["128,1,1,1,1,0,0,1,0,0,0.,0.,1.,1.,0.,0.,1.,1.,1.,1.,1.,1.,", *corners, "0.,1.,0.,1.;"]
        entry_number = len(sections["D"]) + 1
        for fields in ((128, len(sections["P"]) + 1, 0, 0, 0, 0, 0, 0, "00000000"), (128, 0, 0, len(lines), 0)):
            sections["D"].append("".join(f"{field:>8}" for field in fields))
        sections["P"] += [f"{line:64}{entry_number:8}" for line in lines]
    sections["T"] = ["".join(f"{name}{len(lines):7}" for name, lines in sections.items())]
    records = [f"{line:72}{name}{row:7}\n" for name, lines in sections.items() for row, line in enumerate(lines, 1)]
    return "".join(records).encode()


FILES = {
    "windows.obj": lambda: format_obj().replace("\n", "\r\n").encode("cp1252"),
    "bom.obj": lambda: format_obj().partition("\n")[2].encode("utf-8-sig"),
    "ascii.ply": lambda: format_ply("ascii"),
    "little.ply": lambda: format_ply("binary_little_endian"),
    "big.ply": lambda: format_ply("binary_big_endian"),
    "name.stl": lambda: ASCII_STL.replace("solid", "solid Träger vertex normal solid").encode("cp1252"),
    "bom.stl": lambda: ASCII_STL.replace("endsolid", "end solid").upper().encode("utf-8-sig"),
    "newline.stl": lambda: SOLID.export(file_type="stl") + b"\r\n",
    "comma.stl": lambda: ASCII_STL.replace(".", ",").encode(),
    "comma.obj": lambda: format_obj().replace(".", ",").encode(),
    "comma.ply": lambda: format_ply("ascii").replace(b"0.", b"0,"),
    "part.dae": format_collada,
    "part.3mf": format_3mf,
    "inches.igs": lambda: format_iges("1,2HIN", 25.4),
    "millimetres.iges": lambda: format_iges("2,2HMM", 1),
}


def load_mesh_mm(path):
    part = load_part(path, None if path.suffix == ".dae" else "mm")
    return trimesh.Trimesh(1000 * (part.vertices + part.centre), part.faces)


@pytest.mark.parametrize("name", FILES)
def test_file_gives_the_prism_and_is_rejected_if_truncated(tmp_path, name):
    data = FILES[name]()
    (tmp_path / name).write_bytes(data)
    mesh = load_mesh_mm(tmp_path / name)
    assert (mesh.area, mesh.volume) == pytest.approx((AREA_MM2, VOLUME_MM3), rel=1e-5)
    assert mesh.bounds == pytest.approx(SOLID.bounds, abs=1e-3)
    (tmp_path / name).write_bytes(data[: len(data) * 4 // 5])
    with pytest.raises(InputError, match="cut off"):
        load_mesh_mm(tmp_path / name)


def test_relative_obj_indices_refer_to_the_current_body(tmp_path):
    (tmp_path / "two.obj").write_text(format_obj() + format_obj(100), "utf-8")
    mesh = load_mesh_mm(tmp_path / "two.obj")
    assert (mesh.extents[0], mesh.volume) == pytest.approx((160, 2 * VOLUME_MM3))


def test_stl_with_a_truncated_second_solid_is_rejected(tmp_path):
    (tmp_path / "two.stl").write_text(ASCII_STL + "\n" + ASCII_STL[:900])
    with pytest.raises(InputError, match="cut off"):
        load_mesh_mm(tmp_path / "two.stl")


def test_draco_compression_is_rejected_by_name(tmp_path):
    (tmp_path / "part.gltf").write_text('{"extensionsRequired": ["KHR_draco_mesh_compression"]}')
    with pytest.raises(InputError, match="Draco"):
        load_part(tmp_path / "part.gltf")
