"""The options of detection. The product uses the defaults; the ablation experiment and training disable stages."""

from dataclasses import dataclass
from typing import NamedTuple


class DetectionRound(NamedTuple):
    candidate_count: int  # Per model.
    rematch_templates: bool  # Match the templates again, without the edgels of confirmed instances.
    min_unexplained_instance_count: float  # The round runs only if the unexplained edges amount to more instances.


@dataclass(frozen=True)
class DetectionOptions:
    rounds: tuple[DetectionRound, ...] = (
        DetectionRound(candidate_count=350, rematch_templates=True, min_unexplained_instance_count=0.0),
        DetectionRound(candidate_count=550, rematch_templates=False, min_unexplained_instance_count=0.8),
        DetectionRound(candidate_count=1200, rematch_templates=True, min_unexplained_instance_count=4.0),
    )
    use_interpretation_tree: bool = True  # If False, each feature is matched to its nearest edge.
    rival_search_count: int = 2  # Per round, for the instances whose best hypothesis is new.
    rescore_in_scene: bool = True  # If False, each hypothesis is scored without the other instances.
    screen_instances: bool = True  # If False, improbable instances are verified too, as the verifier's training needs.
