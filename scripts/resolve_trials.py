"""Match every id of a trial list to an utterance, or stop at the first that is unknown."""

from xvecflow.corpus.trials.stage import resolve_trials
from xvecflow.workflow.jobs.step import run

run(
    resolve_trials,
    __doc__,
    trials="the user's trial list",
    enroll_tables="the enrollment dataset's tables of utterances and of skipped files",
    test_tables="the same for the test dataset",
    output="the resolved trial list to write",
    enroll="the name of the enrollment dataset",
    test="the name of the test dataset",
    enrollments="a file that lists the utterances of each enrolled model",
    content="the checksum that the lists had when the run was planned",
    assisted="whether --enrollments marks stretches of conversations",
)
