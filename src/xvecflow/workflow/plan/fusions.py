"""The systems that each fusion combines."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from xvecflow.config.calibration import FusionSettings
from xvecflow.errors import InputError, did_you_mean
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.paths import SystemPaths


@dataclass(frozen=True)
class Fusion:
    name: str
    members: list[str]
    candidates: list[SystemPaths]
    """All that the members may turn out to be: a model's system is chosen during the run."""

    @property
    def system(self) -> SystemPaths:
        return paths.ANY_FUSION._replace(model=self.name)

    @property
    def choices(self) -> list[str]:
        return [paths.SYSTEM.format(model=each) for each in self.members if "/" not in each]

    @property
    def flags(self) -> list[str]:
        candidates = ["/".join(each) for each in self.candidates]
        return flags(**self.system._asdict(), members=self.members, candidates=candidates)


def plan_fusion(
    name: str, settings: FusionSettings, systems: Mapping[str, list[SystemPaths]]
) -> Fusion:
    """`systems` holds those of each model."""
    if name in systems:
        raise InputError(f"fusions.{name}: a model has this name too. Rename one of them.")
    known = {"/".join(each): [each] for own in systems.values() for each in own} | dict(systems)
    for member in settings.systems:
        if member not in known:
            raise InputError(
                f"fusions.{name}: there is no system '{member}'.{_hint(member, known)}"
            )
    candidates = dict.fromkeys(each for member in settings.systems for each in known[member])
    return Fusion(name, list(settings.systems), list(candidates))


def _hint(member: str, known: Collection[str]) -> str:
    example = next(iter(known))
    return did_you_mean(member, known) or f" Name a model, or one system as in '{example}'."
