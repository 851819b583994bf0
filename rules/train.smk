# The "gate" is an empty file that tells training that it may start. Training must wait for the
# checks of data and trial lists, for the dev list that it logs, for packed archives and for a
# teacher's x-vectors, but making any of those again must never retrain a model. So only the gate
# depends on them. Once a training has finished, this rule stops matching it, and its gate is a
# plain file.
# ancient() cannot do this: while the checks are due to run, Snakemake would overlook changes
# downstream of the ancient file, and report stale scores as up to date.
rule open_gate:
    input:
        paths.CHECKED,
        expand(paths.RESOLVED_TRIALS, trials=plan.trials),
        expand(paths.RECORDINGS, dataset=plan.diarization.datasets),
        plan.degraded_shards,
        packed_egs,
        teacher_xvectors,
    output:
        paths.GATE,
    log:
        "results/logs/open_gate/{training}.log",
    wildcard_constraints:
        training=one_of(name for name, each in plan.trainings.items() if not each.is_finished),
    localrule: True
    conda:
        CPU_ENV
    params:
        # This differs in every run, so the inputs are checked again until training has finished.
        run=this_run.started,
    shell:
        "touch {output:q} {log:q}"


rule train_network:
    input:
        egs=training_egs,
        shards=training_shards,
        init=earlier_trainings,
        gate=paths.GATE,
    output:
        paths.TRAINED,
    log:
        "results/logs/train_network/{training}.log",
    conda:
        network_env("train_network")
    threads: training_cores
    resources:
        **needs("train_network"),
    params:
        flags=untracked(training_flags),
        nodes=untracked(training_nodes),
    shell:
        'sh "$XVECFLOW_STEP" train_network --egs {input.egs:q}'
        " --shards {input.shards:q} --finished {output:q} --log {log:q}"
        " --nodes {params.nodes} {params.flags:q}"


rule publish_model:
    input:
        finished=finished_model,
        nothing=force_overlooked_jobs,
        records=RECORDS,
    output:
        weights=WEIGHTS,
        xconfig=paths.named(paths.MODEL, model_card.XCONFIG),
        features=paths.named(paths.MODEL, model_card.FEATURES),
        card=paths.named(paths.MODEL, model_card.CARD),
        history=report(
            paths.named(paths.MODEL, model_card.HISTORY),
            caption="captions/history.rst",
            category="Training",
            labels={"model": "{model}"},
        ),
    log:
        "results/logs/publish_model/{model}.log",
    wildcard_constraints:
        model=models_with(model_card.XCONFIG),
    localrule: True
    conda:
        CPU_ENV
    shell:
        'sh "$XVECFLOW_STEP" publish_model --finished {input.finished:q}'
        " --weights {output.weights:q} --log {log:q}"


use rule publish_model as publish_module with:
    output:
        weights=WEIGHTS,
        network=paths.named(paths.MODEL, model_card.MODULE),
        features=paths.named(paths.MODEL, model_card.FEATURES),
        card=paths.named(paths.MODEL, model_card.CARD),
        history=report(
            paths.named(paths.MODEL, model_card.HISTORY),
            caption="captions/history.rst",
            category="Training",
            labels={"model": "{model}"},
        ),
    wildcard_constraints:
        model=models_with(model_card.MODULE),


rule train:
    input:
        model_files(plan),
