"""What `xvecflow plan` prints."""

from collections.abc import Iterator

from xvecflow.report.wording import in_units
from xvecflow.workflow import paths
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.plan.imports import Import
from xvecflow.workflow.plan.models import Model
from xvecflow.workflow.plan.sources import Dataset
from xvecflow.workflow.resources.disk import STAGES, disk_items, free_space, packed_bytes
from xvecflow.workflow.resources.sizes import Sizes, total


def forecast(plan: Plan) -> Iterator[str]:
    sizes = Sizes(plan)
    for dataset in plan.datasets.values():
        yield f"dataset {dataset.name}: {_dataset_figures(plan, sizes, dataset)}"
    for model in plan.models.values():
        yield from _model_lines(sizes, model)
    items = list(disk_items(plan, sizes))
    yield f"\n{'disk':<12}{'in all':>10}{'to write':>12}"
    for stage in (*STAGES, "total"):
        if rows := [item for item in items if stage in (item.stage, "total")]:
            size, left = sum(item.size for item in rows), sum(i.still_to_write() for i in rows)
            yield f"{stage:<12}{in_units(size):>10}{in_units(left):>12}"
    yield f"{'free':<22}{in_units(free_space(paths.REPORT)[1]):>12}"


def _dataset_figures(plan: Plan, sizes: Sizes, dataset: Dataset) -> str:
    if dataset.speakers is None:
        return "to be downloaded; sized by download.hours or a guess, without the download itself"
    stores = {store.source.key: store for store in plan.stores.values()}
    own = [stores[source.key] for source in dataset.sources]
    amount = sizes.cut(total(map(sizes.of_store, own)), dataset.selection, own[0].features)
    return (
        f"{amount.seconds / 3600:,.2f} hours, {len(dataset.speakers):,} speakers, "
        f"{'about ' * dataset.selection.has_cuts}{amount.utterances:,} utterances"
    )


def _model_lines(sizes: Sizes, model: Model) -> Iterator[str]:
    training = model.origin
    if isinstance(training, Import):
        parameters = training.described.spec.parameters
        yield f"\nmodel {model.name}: imported from {training.source}, {parameters:,} parameters"
        yield f"  back ends: {', '.join(model.backend_names)}"
        return
    amount, layout = sizes.of_egs(training.egs), sizes.layout(training.egs)
    parameters, speakers = sizes.parameters(training), sizes.speakers(training)
    yield f"\nmodel {model.name}: {training.spec.origin}, {parameters:,} parameters"
    known = f"{speakers:,} speakers, " if speakers else ""
    yield (
        f"  with copies: {amount.seconds / 3600:,.1f} hours, {known}"
        f"{amount.utterances:,} utterances, {amount.frames / 1e6:,.1f} million frames of speech"
    )
    yield f"  {layout.archives:,} archives, {layout.examples_per_archive:,} examples per archive"
    if not training.packed:
        yield f"  egs.packed would add {in_units(packed_bytes(sizes, training))}"
