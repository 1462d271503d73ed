"""The `recognizer` node: its lifecycle and parameters. `ActivePipeline` processes the frames."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType, JumpThreshold
from rclpy.duration import Duration
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from std_srvs.srv import Trigger

from robust_perception.errors import InputError
from robust_perception.ros.conversion import to_ros_message
from robust_perception.ros.model_loader import ModelLoader
from robust_perception.ros.node_runner import run_node
from robust_perception.ros.parameters import declare_parameters, parse_parameters
from robust_perception.ros.session import ActivePipeline, Job
from robust_perception.ros.trigger import RecognizeService
from robust_perception.workcell import messages
from robust_perception.workcell.configuration import MODEL_PARAMETERS, Configuration
from robust_perception.workcell.grasp_stage import GraspStage
from robust_perception.workcell.job import read_job
from robust_perception.workcell.reference_frames import make_reference_frames
from robust_perception.workcell.report import FrameRejectedError

POLL_PERIOD_S = 0.2  # Between checks of the ROS graph and of pending requests.
DIAGNOSTICS_PERIOD_S = 1.0
INACTIVE_ERROR = FrameRejectedError("not_ready", "inactive", "The node is not active. Configure and activate it.")


class RecognizerNode(LifecycleNode):  # type: ignore[misc]
    """Configuring loads the models. Activating creates the subscriptions and publishers."""

    def __init__(self) -> None:
        super().__init__("recognizer")
        # Set first: Kilted calls destroy_node even if the constructor raises.
        self._model_loader: ModelLoader | None = None
        self._grasp_stage = GraspStage([])
        self._pipeline: ActivePipeline | None = None
        self._base_configuration = declare_parameters(self)  # Without the job file's values.
        self._job_values = read_job(self._base_configuration.node.job)
        self._configuration = self._base_configuration.with_values(self._job_values)
        self._transition_error: Exception | None = None
        self._recognize_service = RecognizeService(self, lambda: self._configuration.node, self._on_request)
        self.create_service(Trigger, "~/clear_views", self._on_clear_views)
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.add_on_set_parameters_callback(self._on_set_parameters)
        change_state_service = next(service for service in self.services if service.srv_type is ChangeState)
        change_state_service.callback = partial(self._on_change_state, change_state_service.callback)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # The timers run even while simulated time is paused.
        self.create_timer(POLL_PERIOD_S, self._on_poll_timer, clock=steady_clock)
        self.create_timer(DIAGNOSTICS_PERIOD_S, self._publish_diagnostics, clock=steady_clock)
        backward_jump = JumpThreshold(min_forward=None, min_backward=Duration(nanoseconds=-1))
        self._jump_handle = self.get_clock().create_jump_callback(backward_jump, post_callback=self._on_time_jump)
        if self._configuration.node.autostart:
            for trigger_transition in (self.trigger_configure, self.trigger_activate):
                trigger_transition()
                if self._transition_error:
                    raise self._transition_error

    def on_configure(self, _: Any) -> Any:
        return self._run_transition(lambda: self._load_job(self._configuration))

    def on_activate(self, _: Any) -> Any:
        return self._run_transition(self._create_pipeline)

    def on_deactivate(self, _: Any) -> Any:
        pipeline = self._pipeline
        self._pipeline = None
        if pipeline:
            pipeline.close()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> Any:
        if self._model_loader:
            self._model_loader.cancel()
        self._model_loader = None
        return self.on_deactivate(state)

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self.on_cleanup(None)
        super().destroy_node()

    def _load_job(self, configuration: Configuration, reload_models: bool = True) -> None:
        """Load the models, the gripper and the bin. Raises InputError without changing the current ones."""
        loader = self._model_loader
        if reload_models or not loader:
            loader = ModelLoader(configuration, lambda message: self.get_logger().info(message))
            grasp_stage = loader.grasp_stage
        else:
            grasp_stage = GraspStage(loader.parts)
        try:
            make_reference_frames(loader.parts, configuration.cell.reference_frames)
            grasp_stage.load_files(configuration.cell)
        except InputError:
            if loader is not self._model_loader:
                loader.cancel()
            raise
        if self._model_loader and loader is not self._model_loader:
            self._model_loader.cancel()
        self._model_loader = loader
        self._grasp_stage = grasp_stage

    def _make_job(self) -> Job:
        assert self._model_loader
        return Job(self._configuration, self._model_loader, self._grasp_stage)

    def _create_pipeline(self) -> None:
        self._pipeline = ActivePipeline(self, self._make_job(), self._recognize_service)

    def _run_transition(self, action: Callable[[], None]) -> Any:
        """rclpy discards a transition's exception. Store it for the constructor to raise, or log it after start-up."""
        try:
            action()
        except Exception as error:
            self._transition_error = error
            if self.executor:
                self.get_logger().error(str(error))
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def _on_change_state(self, change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        """Reject a transition that is invalid in the current state. rclpy's `change_state` raises in the executor."""
        valid_labels = {transition_id: label for transition_id, label, *_ in self._state_machine.available_transitions}
        transition = request.transition
        is_valid = transition.label in valid_labels.values() if transition.label else transition.id in valid_labels
        if is_valid:
            return change_state(request, response)
        _, state_label = self._state_machine.current_state
        choices = ", ".join(f"{label} ({transition_id})" for transition_id, label in valid_labels.items())
        self.get_logger().warning(
            f"Transition {transition.label or transition.id!r} is invalid in the state {state_label}. "
            f"Valid transitions: {choices or 'none'}."
        )
        response.success = False
        return response

    def _on_set_parameters(self, parameters: list[Any]) -> Any:
        try:
            self._apply_parameters(parse_parameters(parameters, is_configured=bool(self._model_loader)))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_parameters(self, values: dict[str, Any]) -> None:
        base_configuration = self._base_configuration.with_values(values)
        job_values = read_job(base_configuration.node.job) if "job" in values else self._job_values
        if overridden_names := sorted(values.keys() & job_values.keys()):
            raise InputError(
                f"{overridden_names[0]} is determined by the job file {base_configuration.node.job}. "
                "Edit that file and set job again, or unset job."
            )
        configuration = base_configuration.with_values(job_values)
        # A file that is named again is read again: it may have been edited.
        assigned_names = values.keys() | (job_values.keys() if "job" in values else set())
        reload_models = any(
            name in assigned_names or getattr(configuration.node, name) != getattr(self._configuration.node, name)
            for name in MODEL_PARAMETERS
        )
        reload_files = bool(values.keys() & {"job", "gripper", "bin", "reference_frames"})
        if self._model_loader and (reload_models or reload_files):
            self._load_job(configuration, reload_models)
        self._base_configuration = base_configuration
        self._job_values = job_values
        self._configuration = configuration
        if self._pipeline:
            self._pipeline.reconfigure(self._make_job())

    def _on_request(self) -> None:
        if self._pipeline:
            self._pipeline.request_frame()

    def _on_clear_views(self, _: Any, response: Any) -> Any:
        if self._pipeline:
            self._pipeline.clear_views()
        response.success = True
        return response

    def _on_time_jump(self, _: Any) -> None:
        if self._pipeline:
            self._pipeline.rewind_transforms()

    def _on_poll_timer(self) -> None:
        if self._pipeline:
            self._pipeline.poll_inputs()
        else:
            self._recognize_service.reject_requests(INACTIVE_ERROR)

    def _publish_diagnostics(self) -> None:
        name = self.get_fully_qualified_name().lstrip("/")  # diagnostic_aggregator treats slashes as a path.
        if self._pipeline:
            statuses = self._pipeline.build_statuses(name)
        else:
            statuses = [messages.build_diagnostic(f"{name}: health", messages.WARN, str(INACTIVE_ERROR), {})]
        fields = {"header": messages.build_header(self.get_clock().now().nanoseconds, ""), "status": statuses}
        self._diagnostics_publisher.publish(to_ros_message("diagnostic_msgs/msg/DiagnosticArray", fields))


def main() -> int:
    return run_node(RecognizerNode)


if __name__ == "__main__":
    sys.exit(main())
