"""Session fixtures that are slow to build. Tests can import the helper modules in this directory."""

import fcntl

import pytest

from robust_perception.ros.processes import restrict_discovery_to_localhost

restrict_discovery_to_localhost()


@pytest.fixture(scope="session")
def demo_model():
    """The demo part's model for the demo camera and distance range, from the user's model cache."""
    from robust_perception.model_cache import get_cache_path, load_or_train_model
    from robust_perception.settings import TrainingSettings
    from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part

    inputs = demo_part(), demo_camera(), TrainingSettings(*DEMO_DISTANCE)
    lock_path = get_cache_path(*inputs).with_suffix(".lock")
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    with lock_path.open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)  # Concurrent pytest processes wait for one training run.
        return load_or_train_model(*inputs)


@pytest.fixture(scope="session")
def demo_model_path(demo_model, tmp_path_factory):
    from robust_perception.prediction.model_file import save_model

    path = tmp_path_factory.mktemp("models") / "demo.model"
    save_model(demo_model, path)
    return path


@pytest.fixture(scope="session")
def demo_camera_path(tmp_path_factory):
    """The demo camera in the YAML format of ROS camera_calibration."""
    from robust_perception.io.calibration import save_camera
    from robust_perception.simulation.parts import demo_camera

    path = tmp_path_factory.mktemp("cameras") / "camera.yaml"
    save_camera(demo_camera(), path)
    return path
