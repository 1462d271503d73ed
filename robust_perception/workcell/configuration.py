"""The node's parameters: the recogniser's settings, the workcell's, and those of a live node only."""

from collections.abc import Mapping
from dataclasses import Field, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from robust_perception.errors import InputError
from robust_perception.io.settings_file import UNSET_VALUES, read_values, validate_names
from robust_perception.sensors.view import MAX_VIEW_COUNT
from robust_perception.settings import Settings, Vector, make_field, validate_fields

MAX_COORDINATE_M = 1000  # Larger than any robot workcell.
MAX_STAMP_DELAY_S = 5  # Half of the TF cache.


@dataclass(frozen=True)
class CellSettings:
    """Settings that affect the results outside the recogniser. `replay` accepts them too."""

    rectified: bool = make_field(False, "the images are rectified: use P, not K and D")
    frame_id: str = make_field("", "the camera's optical frame; overrides the one in the image's header")
    frame_axes: str = make_field(
        "auto",
        "if R is not the identity: the kind of image whose axes the camera's TF frame has",
        choices=("auto", "raw", "rectified"),
    )
    target_frame: str = make_field("", "the TF frame of the output poses; empty: the camera's")
    hand_eye_sigma_mm: float = make_field(
        0.5, "standard deviation of the camera's position in target_frame", maximum=1000
    )
    hand_eye_sigma_deg: float = make_field(
        0.05, "standard deviation of the camera's rotation in target_frame", maximum=45
    )
    stamp_delay: float = make_field(
        0.2, "maximum seconds from an image's exposure to its stamp; 0: the stamps are exact", maximum=MAX_STAMP_DELAY_S
    )
    readout_time: float = make_field(0.03, "seconds from the first row to the last; 0: a global shutter", maximum=1)
    use_depth: bool = make_field(False, "use the camera's depth image or point cloud")
    depth_factors: tuple[float, ...] = make_field(
        (), "for each camera in order, the factor that corrects its depth; `calibrate` measures it", 1e-4, 1e4
    )
    focal_factors: tuple[float, ...] = make_field(
        (), "for each camera in order, the factor that corrects its focal length; `calibrate` measures it", 0.5, 2
    )
    depth_tolerance: float = make_field(0.05, "maximum seconds between the stamps of an image and its depth", maximum=5)
    sync_tolerance: float = make_field(0.25, "maximum seconds between the stamps of two cameras", maximum=5)
    gather_views: bool = make_field(False, "fuse each requested frame with the earlier ones, until ~/clear_views")
    sync_timeout: float = make_field(1.0, "maximum seconds to wait for depth or for another camera", 0.01, 60)
    transform_timeout: float = make_field(0.5, "maximum seconds to wait for a frame's transforms", maximum=5)
    bin_frame: str = make_field("", "a TF frame with z up, in which the bin is an axis-aligned box; empty: no bin")
    bin_min: Vector | None = make_field(
        None, "the bin's minimum x, y and z in bin_frame, in metres", -MAX_COORDINATE_M, MAX_COORDINATE_M
    )
    bin_max: Vector | None = make_field(
        None, "the bin's maximum x, y and z in bin_frame, in metres", -MAX_COORDINATE_M, MAX_COORDINATE_M
    )
    gripper: str = make_field("", "a gripper file; each green then gets its grasps")
    bin: str = make_field("", "a bin file, whose walls and floor the grasps must clear")
    reference_frames: tuple[float, ...] = make_field(
        (),
        "for each model in order, x, y, z, qx, qy, qz, qw of the frame to report, in its CAD axes",
        -MAX_COORDINATE_M,
        MAX_COORDINATE_M,
    )

    def __post_init__(self) -> None:
        validate_fields(self)
        bin_parameters = ("bin_frame", "bin_min", "bin_max")
        unset_names = [name for name in bin_parameters if not getattr(self, name)]
        if 0 < len(unset_names) < len(bin_parameters):
            raise InputError(
                f"The bin needs all of bin_frame, bin_min and bin_max; not set: {', '.join(unset_names)}. "
                "Give all three, or none."
            )
        if any(minimum >= maximum for minimum, maximum in zip(self.bin_min or (), self.bin_max or (), strict=True)):
            raise InputError(f"bin_min {self.bin_min} is not below bin_max {self.bin_max}. Check each of x, y and z.")

    @property
    def fixed_frame(self) -> str:
        """The TF frame in which the parts are stationary; empty if none is set."""
        return self.bin_frame or self.target_frame

    @property
    def uses_tf(self) -> bool:
        """Whether a single camera's results can depend on TF."""
        return bool(self.fixed_frame) or self.use_depth


@dataclass(frozen=True)
class NodeSettings:
    """Settings that only a live node uses."""

    job: str = make_field("", "a file whose part, gripper and tolerance override the parameters")
    models: tuple[str, ...] = make_field((), "model files from `robust-perception train`")
    mesh: str = make_field("", "a CAD file to train from, instead of models")
    units: str = make_field("", "length unit of the mesh: m, cm, mm or in; only STL, OBJ and PLY files need it")
    distance_min: float = make_field(0.0, "with mesh: minimum metres from the camera to the part's centre", maximum=50)
    distance_max: float = make_field(0.0, "with mesh: maximum metres from the camera to the part's centre", maximum=50)
    max_tilt_deg: float = make_field(180.0, "with mesh: maximum angle between its z axis and the camera", maximum=180)
    symmetry: str = make_field("", "with mesh: rotations to treat as symmetries, such as z:round or z:4 x:2")
    model_cache: str = make_field("", "the directory for models trained from a mesh; empty: the user's cache")
    compressed: bool = make_field(False, "subscribe to CompressedImage messages on IMAGE/compressed")
    use_image: bool = make_field(True, "false: the camera delivers only depth")
    cameras: tuple[str, ...] = make_field((), "the image topics of further cameras; empty for one with only depth")
    camera_depths: tuple[str, ...] = make_field(
        (), "with use_depth: the depth or point cloud topic of each of cameras; empty for one without"
    )
    autostart: bool = make_field(True, "configure and activate at start-up")
    trigger_only: bool = make_field(False, "search only when ~/recognize is called")
    capture_service: str = make_field("", "a software-triggered camera's std_srvs/Trigger service")
    settle_time: float = make_field(0.1, "minimum seconds from a request to the exposure of its frame", maximum=60)
    trigger_timeout: float = make_field(10.0, "seconds after which a request is answered with red", 0.1, 3600)
    max_age: float = make_field(
        1.0, "maximum seconds between an image's stamp and its arrival; 0: no check", maximum=3600
    )
    stale_after: float = make_field(2.0, "seconds without an image after which /diagnostics reports STALE", 0.1, 3600)
    publish_tf: bool = make_field(False, "publish the green poses on /tf")
    keep_frames: int = make_field(0, "number of most recent triggered frames to record in a bag", maximum=100)
    keep_directory: str = make_field("~/.ros/robust_perception", "the directory for the bag of keep_frames")

    def __post_init__(self) -> None:
        validate_fields(self)
        if len(self.cameras) >= MAX_VIEW_COUNT:
            raise InputError(f"cameras has {len(self.cameras)} topics. Give at most {MAX_VIEW_COUNT - 1}.")
        if len(self.camera_depths) not in (0, len(self.cameras)):
            raise InputError(
                f"camera_depths has {len(self.camera_depths)} topics, and cameras {len(self.cameras)}. "
                'Give one for each camera, with "" for a camera without depth.'
            )


@dataclass(frozen=True)
class Configuration:
    """All parameters of the node. The three groups share one flat namespace, PARAMETERS."""

    search: Settings = field(default_factory=Settings)
    cell: CellSettings = field(default_factory=CellSettings)
    node: NodeSettings = field(default_factory=NodeSettings)

    def with_values(self, values: Mapping[str, Any]) -> "Configuration":
        """Return a copy with the named parameters replaced. None, an empty string or an empty list sets the default."""
        validate_names(values, list(PARAMETERS))
        resolved_values = {
            name: PARAMETERS[name].default if value is None or value in UNSET_VALUES else value
            for name, value in values.items()
        }

        def update_group(group: Any) -> Any:
            names = {group_field.name for group_field in fields(group)}
            return replace(group, **{name: value for name, value in resolved_values.items() if name in names})

        return Configuration(update_group(self.search), update_group(self.cell), update_group(self.node))

    def get_result_parameters(self) -> dict[str, Any]:
        """Return the parameters on which a frame's result depends."""
        values = asdict(self.search) | asdict(self.cell)
        del values["threads"]
        for name in ("gripper", "bin"):  # `replay` may run in another directory.
            values[name] = values[name] and str(Path(values[name]).expanduser().absolute())
        return values


PARAMETERS: dict[str, Field[Any]] = {
    parameter.name: parameter for group in (NodeSettings, Settings, CellSettings) for parameter in fields(group)
}
MODEL_PARAMETERS = ("models", "mesh", "units", "distance_min", "distance_max", "max_tilt_deg", "symmetry")
# The parameters that can be set while the node is running.
DYNAMIC_PARAMETERS = {
    *(parameter.name for parameter in fields(Settings)),
    *MODEL_PARAMETERS,
    "job",
    "reference_frames",
    "gripper",
    "bin",
    "gather_views",
    "trigger_only",
    "settle_time",
    "trigger_timeout",
    "stale_after",
}


def is_ros_parameter(name: str) -> bool:
    """Return whether `name` is a built-in parameter of every ROS node."""
    return name.split(".")[0] in ("use_sim_time", "start_type_description_service", "qos_overrides")


def read_parameters(path: Path) -> dict[str, Any]:
    """Read a settings file, omitting the built-in ROS parameters."""
    return {name: value for name, value in read_values(path, PARAMETERS).items() if not is_ros_parameter(name)}
