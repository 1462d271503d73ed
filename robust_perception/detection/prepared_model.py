"""A model with the data that detection derives from it once."""

from dataclasses import dataclass, field
from functools import cached_property

from robust_perception.detection.color_model import ColorModel
from robust_perception.detection.depth_samples import DepthSamples, make_depth_samples
from robust_perception.detection.look_alike_seeds import LookAlikeTransforms, NormalizedSurface, register_look_alike
from robust_perception.detection.templates import Templates, make_templates
from robust_perception.geometry.ambiguity import AmbiguityTransforms
from robust_perception.prediction.model import Model
from robust_perception.prediction.viewpoints import read_view_symmetry


@dataclass(frozen=True, eq=False)
class PreparedModel:
    model: Model
    templates: Templates
    rival_transforms: AmbiguityTransforms
    near_symmetry_transforms: AmbiguityTransforms | None
    mirror_transforms: AmbiguityTransforms
    color_model: ColorModel | None  # None for a mesh without colours.
    _look_alike_cache: dict[Model, LookAlikeTransforms | None] = field(default_factory=dict)

    @cached_property
    def depth_samples(self) -> DepthSamples:
        return make_depth_samples(self.model)

    @cached_property
    def surface(self) -> NormalizedSurface:
        return NormalizedSurface.from_part(self.model.part)

    def get_look_alike_transforms(self, source: "PreparedModel") -> LookAlikeTransforms | None:
        """Return the transforms from a pose of `source` to this model's, or None if the shapes differ. Cached."""
        if source.model not in self._look_alike_cache:
            self._look_alike_cache[source.model] = register_look_alike(source.surface, self.surface, self.model.part)
        return self._look_alike_cache[source.model]

    @classmethod
    def from_model(cls, model: Model) -> "PreparedModel":
        view_symmetry = read_view_symmetry(model.viewpoint_model)
        return cls(
            model=model,
            templates=make_templates(model),
            rival_transforms=AmbiguityTransforms.from_part(model.part, view_symmetry),
            near_symmetry_transforms=AmbiguityTransforms.from_near_symmetries(model.part, view_symmetry),
            mirror_transforms=AmbiguityTransforms.from_mirrored_part(model.part),
            color_model=ColorModel.from_model(model),
        )
