rule write_metrics:
    input:
        evaluations=plan.per_result_or_fusion(paths.EVALUATION),
        systems=expand(paths.SYSTEM, model=plan.models),
        checked=paths.CHECKED,
    output:
        report(paths.METRICS, caption="captions/metrics.rst", category="Results"),
    log:
        "results/logs/write_metrics.log",
    localrule: True
    conda:
        CPU_ENV
    params:
        revision=plan.revisions["write_metrics"],
        flags=flags(synthetic=[name for name, each in plan.trials.items() if each.synthetic]),
    shell:
        'sh "$XVECFLOW_STEP" write_metrics --evaluations {input.evaluations:q}'
        " --systems {input.systems:q} --output {output:q} --log {log:q} {params.flags:q}"


rule analyse_errors:
    input:
        metrics=paths.METRICS,
        evaluations=plan.per_result_or_fusion(paths.EVALUATION),
        scores=plan.per_result_or_fusion(paths.SCORES),
        backends=all_backends,
        xvectors=analysed_xvectors,
        trials=expand(paths.RESOLVED_TRIALS, trials=plan.trials),
        tables=plan.analysis.tables,
    output:
        analysis_files(),
    log:
        "results/logs/analyse_errors.log",
    conda:
        CPU_ENV
    resources:
        **needs("analyse_errors"),
    params:
        revision=plan.revisions["analyse_errors"],
        key=plan.analysis.key,
        flags=untracked(analysis_flags),
    shell:
        'sh "$XVECFLOW_STEP" analyse_errors --metrics {input.metrics:q}'
        " --evaluations {input.evaluations:q} --scores {input.scores:q}"
        " --backends {input.backends:q} --xvectors {input.xvectors:q} --log {log:q}"
        " {params.flags:q}"


rule write_report:
    input:
        metrics=paths.METRICS,
        evaluations=plan.per_result_or_fusion(paths.EVALUATION),
        systems=expand(paths.SYSTEM, model=plan.models),
        summaries=expand(rules.summarise_data.output.summary, dataset=plan.datasets),
        xvectors=[model.xvector_shards([plan.shown_dataset]) for model in plan.models.values()],
        diarized=plan.diarization.per_dataset(paths.DIARIZATION_OUTCOME),
        rttm=plan.diarization.results,
        trials=expand(paths.RESOLVED_TRIALS, trials=plan.trials),
        scores=plan.per_result_or_fusion(paths.SCORES),
        analysis=analysis_files(),
        # This makes the report the last job, so that the summary is printed after any change.
        others=xvector_files(plan, ["xvector.scp"]),
    output:
        report(paths.REPORT, caption="captions/report.rst", category="Results"),
    log:
        "results/logs/write_report.log",
    conda:
        CPU_ENV
    resources:
        **needs("write_report"),
    params:
        revision=plan.revisions["write_report"],
        flags=report_flags,
        usage=untracked(report_details),
    shell:
        'sh "$XVECFLOW_STEP" write_report --metrics {input.metrics:q}'
        " --evaluations {input.evaluations:q} --systems {input.systems:q}"
        " --summaries {input.summaries:q} --xvectors {input.xvectors:q} --output {output:q}"
        " --trials {input.trials:q} --scores {input.scores:q} --log {log:q} {params.flags:q}"
        " {params.usage:q}"
