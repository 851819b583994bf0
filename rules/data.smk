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
        flags=untracked(synthesis_flags),
    shell:
        'sh "$XVECFLOW_STEP" synthesise_voices --output {output:q} --log {log:q} {params.flags:q}'


# This rule is local because a cluster's compute nodes often cannot reach the internet.
rule download_corpus:
    output:
        directory(paths.DOWNLOAD),
    log:
        "results/logs/download_corpus/{download}.log",
    localrule: True
    conda:
        CPU_ENV
    params:
        flags=untracked(download_flags),
    shell:
        'sh "$XVECFLOW_STEP" download_corpus --output {output:q} --log {log:q} {params.flags:q}'


rule list_audio:
    input:
        audio_made_by_a_job,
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
        flags=untracked(listing_flags),
    shell:
        'sh "$XVECFLOW_STEP" list_audio --table {output.table:q} --left-out {output.left_out:q}'
        " --log {log:q} {params.flags:q}"


rule cluster_speakers:
    input:
        table=table_to_cluster,
        shards=xvectors_to_cluster,
    output:
        paths.CLUSTERS,
    log:
        "results/logs/cluster_speakers/{clustering}.log",
    conda:
        CPU_ENV
    resources:
        **needs("cluster_speakers"),
    params:
        flags=untracked(clustering_flags),
    shell:
        'sh "$XVECFLOW_STEP" cluster_speakers --table {input.table:q} --shards {input.shards:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule resolve_trials:
    input:
        enroll=enroll_id_tables,
        test=test_id_tables,
        records=RECORDS,
    output:
        paths.RESOLVED_TRIALS,
    log:
        "results/logs/resolve_trials/{trials}.log",
    wildcard_constraints:
        trials=one_of(plan.given_lists),
    priority: 1
    conda:
        CPU_ENV
    resources:
        **needs("resolve_trials"),
    params:
        key=trial_list_key,
        flags=untracked(trial_list_flags),
    shell:
        'sh "$XVECFLOW_STEP" resolve_trials --enroll-tables {input.enroll:q}'
        " --test-tables {input.test:q} --output {output:q} --log {log:q} {params.flags:q}"


rule make_trials:
    input:
        tables=test_tables,
        shards=made_list_shards,
        records=RECORDS,
    output:
        resolved=paths.RESOLVED_TRIALS,
        text=paths.MADE_LIST,
    log:
        "results/logs/make_trials/{trials}.log",
    wildcard_constraints:
        trials=one_of(plan.made_lists),
    conda:
        CPU_ENV
    resources:
        **needs("make_trials"),
    params:
        flags=made_list_flags,
    shell:
        'sh "$XVECFLOW_STEP" make_trials --tables {input.tables:q} --shards {input.shards:q}'
        " --output {output.resolved:q} --text {output.text:q} --log {log:q} {params.flags:q}"


# A list under one of its conditions has the same trials. Only the test side's features differ.
rule repeat_trials:
    input:
        trials=original_trials,
        clips=condition_clips,
    output:
        paths.RESOLVED_TRIALS,
    log:
        "results/logs/repeat_trials/{trials}.log",
    wildcard_constraints:
        trials=one_of(plan.conditions.lists),
    localrule: True
    conda:
        CPU_ENV
    shell:
        'sh "$XVECFLOW_STEP" repeat_trials --trials {input.trials:q} --output {output:q}'
        " --log {log:q}"


rule summarise_data:
    input:
        tables=dataset_tables,
        left_out=dataset_left_out,
        shards=dataset_feature_shards,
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
        locations=audio_locations,
        flags=summary_flags,
    shell:
        'sh "$XVECFLOW_STEP" summarise_data --tables {input.tables:q} --left-out {input.left_out:q}'
        " --shards {input.shards:q} --utterances {output.utterances:q} --skipped {output.skipped:q}"
        " --summary {output.summary:q} --log {log:q} {params.flags:q}"


rule check_data:
    input:
        expand(rules.summarise_data.output.summary, dataset=plan.checked_datasets),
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
