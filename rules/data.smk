rule synthesise_voices:
    output:
        directory(paths.SYNTHETIC),
    log:
        "results/logs/synthesise_voices/{voices}.log",
    conda:
        CPU_ENV
    resources:
        **needs("synthesise_voices"),
    params:
        flags=untracked(lambda w: plan.audio.synthesis_flags[w.voices]),
    shell:
        'sh "$XVECFLOW_STEP" synthesise_voices --output {output:q} --log {log:q} {params.flags:q}'


# Local, since a cluster's other nodes often cannot reach the internet.
rule download_corpus:
    output:
        directory(paths.DOWNLOAD),
    log:
        "results/logs/download_corpus/{download}.log",
    localrule: True
    conda:
        CPU_ENV
    params:
        flags=untracked(lambda w: plan.audio.download_flags[w.download]),
    shell:
        'sh "$XVECFLOW_STEP" download_corpus --output {output:q} --log {log:q} {params.flags:q}'


rule list_audio:
    input:
        lambda w: plan.audio.sources[w.source].made_in or [],
    output:
        table=paths.SOURCE_TABLE,
        left_out=paths.SOURCE_LEFT_OUT,
    log:
        "results/logs/list_audio/{source}.log",
    conda:
        CPU_ENV
    resources:
        **needs("list_audio"),
    params:
        flags=untracked(lambda w: plan.audio.listing_flags(w.source)),
    shell:
        'sh "$XVECFLOW_STEP" list_audio --table {output.table:q} --left-out {output.left_out:q}'
        " --log {log:q} {params.flags:q}"


rule resolve_trials:
    input:
        enroll=lambda w: plan.trials[w.trials].enroll.tables_of_ids,
        test=lambda w: plan.trials[w.trials].test.tables_of_ids,
        records=RECORDS,
    output:
        paths.RESOLVED_TRIALS,
    log:
        "results/logs/resolve_trials/{trials}.log",
    wildcard_constraints:
        trials=one_of(name for name, each in plan.trials.items() if each.file),
    priority: 1
    conda:
        CPU_ENV
    resources:
        **needs("resolve_trials"),
    params:
        key=lambda w: plan.trials[w.trials].key,
        flags=untracked(lambda w: plan.trials[w.trials].flags),
    shell:
        'sh "$XVECFLOW_STEP" resolve_trials --enroll-tables {input.enroll:q}'
        " --test-tables {input.test:q} --output {output:q} --log {log:q} {params.flags:q}"


rule make_trials:
    input:
        tables=lambda w: plan.trials[w.trials].test.tables,
        shards=lambda w: plan.shards_for_made_list(w.trials),
        records=RECORDS,
    output:
        resolved=paths.RESOLVED_TRIALS,
        text=paths.MADE_LIST,
    log:
        "results/logs/make_trials/{trials}.log",
    wildcard_constraints:
        trials=one_of(
            name
            for name, each in plan.trials.items()
            if not (each.file or each.is_made_from_reference)
        ),
    conda:
        CPU_ENV
    resources:
        **needs("make_trials"),
    params:
        flags=lambda w: flags(
            name=plan.trials[w.trials].test.name, dataset=plan.trials[w.trials].test.selection
        ),
    shell:
        'sh "$XVECFLOW_STEP" make_trials --tables {input.tables:q} --shards {input.shards:q}'
        " --output {output.resolved:q} --text {output.text:q} --log {log:q} {params.flags:q}"


rule summarise_data:
    input:
        tables=lambda w: plan.datasets[w.dataset].tables,
        left_out=lambda w: plan.datasets[w.dataset].left_out,
        shards=lambda w: plan.feature_shards(w.dataset),
        records=RECORDS,
    output:
        utterances=paths.named(paths.DATA, "utterances.tsv"),
        skipped=report(
            paths.named(paths.DATA, "skipped.tsv"),
            caption="captions/skipped.rst",
            category="Data",
            labels={"dataset": "{dataset}"},
        ),
        summary=paths.named(paths.DATA, "summary.json"),
    log:
        "results/logs/summarise_data/{dataset}.log",
    conda:
        CPU_ENV
    resources:
        **needs("summarise_data"),
    params:
        whereabouts=lambda w: [each.facts.whereabouts for each in plan.datasets[w.dataset].sources],
        flags=lambda w: flags(
            name=w.dataset,
            dataset=plan.datasets[w.dataset].selection,
            synthetic=plan.datasets[w.dataset].synthetic,
        ),
    shell:
        'sh "$XVECFLOW_STEP" summarise_data --tables {input.tables:q} --left-out {input.left_out:q}'
        " --shards {input.shards:q} --utterances {output.utterances:q} --skipped {output.skipped:q}"
        " --summary {output.summary:q} --log {log:q} {params.flags:q}"


rule check_data:
    input:
        expand(rules.summarise_data.output.summary, dataset=plan.datasets),
    output:
        paths.CHECKED,
    log:
        "results/logs/check_data.log",
    localrule: True
    conda:
        CPU_ENV
    params:
        flags=flags(max_skipped=plan.config.max_skipped),
    shell:
        'sh "$XVECFLOW_STEP" check_data --summaries {input:q} --output {output:q} --log {log:q}'
        " {params.flags:q}"
