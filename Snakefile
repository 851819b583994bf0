from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/functions.smk"
include: "rules/data.smk"
include: "rules/features.smk"
include: "rules/augment.smk"
include: "rules/egs.smk"
include: "rules/import.smk"
include: "rules/train.smk"
include: "rules/extract.smk"
include: "rules/score.smk"
include: "rules/diarize.smk"
include: "rules/report.smk"


report: "rules/captions/workflow.rst"


rule all:
    default_target: True
    input:
        documented_results(plan),


onstart:
    use_squeue_without_accounting(workflow.executor_settings)
    this_run.start(locally=workflow.local_exec, due=outputs_due())
    this_run.start_job_server(locally=workflow.local_exec)
    drop_default_rate_limit()
    follow_jobs()


onsuccess:
    this_run.print_results()


onerror:
    this_run.print_failures()
