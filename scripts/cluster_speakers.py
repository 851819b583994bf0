"""Label a source's utterances with speakers, by clustering their x-vectors."""

from xvecflow.analysis.voices.stage import cluster_speakers
from xvecflow.workflow.jobs.step import run

run(
    cluster_speakers,
    __doc__,
    table="the source's utterance table",
    shards="its x-vector shards",
    output="the table of utterances and speakers to write",
    layer="the layer whose x-vectors are clustered",
    dataset="the name of the dataset, for messages",
    settings="the dataset's setting 'speakers'",
    tag="the end of each speaker's name",
)
