"""Write the report, as one self-contained HTML page."""

from xvecflow.report.stage import write_report
from xvecflow.workflow.jobs.step import run

run(
    write_report,
    __doc__,
    metrics="metrics.tsv",
    evaluations="the evaluations behind its rows",
    systems="each model's system folder",
    summaries="each dataset's summary.json",
    xvectors="each model's x-vector shards of the dataset that --shown names",
    output="the page to write",
    shown="the name of the dataset whose embeddings and spectrogram are drawn",
    selection="which utterances of its sources that dataset holds",
    caveats="warnings to show at the top of the page",
    diarized="the outcome files of write_rttm",
    trials="the resolved trial lists",
    scores="the score files, for the table of thresholds",
    analysis="the folder of tables that analyse_errors wrote",
    imported="the names of the models that were imported",
    conditions="the degraded trial lists, each as LIST=CONDITION",
    sources="where they came from, each as MODEL=SOURCE",
    logs="the jobs' logs, each as HEADING=PATH, where * stands for a shard's number",
    stored="the files and folders whose sizes are added up, in the same form",
)
