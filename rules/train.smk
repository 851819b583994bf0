# Training waits for the checks of data and trial lists, but they must never be a reason to train
# again. So once a training has finished, its gate is a plain file that no rule makes.
# ancient() cannot do this: while the checks are due to run, Snakemake would overlook the changes
# in all that lies beyond the ancient file, and report stale scores as up to date.
# Nor must the dev trials that a training watches, or packed archives, so the gate waits for those.
rule open_gate:
    input:
        paths.CHECKED,
        expand(paths.RESOLVED_TRIALS, trials=plan.trials),
        expand(paths.RECORDINGS, dataset=plan.diarization.datasets),
        lambda w: plan.trainings[w.training].packed_folders,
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
        # Until training has finished, each run makes sure afresh of what the gate waits for.
        run=this_run.started,
    shell:
        "touch {output:q} {log:q}"


rule train_network:
    input:
        egs=lambda w: plan.trainings[w.training].egs.folder,
        shards=lambda w: plan.trainings[w.training].egs.shards,
        init=lambda w: plan.trainings[w.training].earlier_trainings,
        gate=paths.GATE,
    output:
        paths.TRAINED,
    log:
        "results/logs/train_network/{training}.log",
    conda:
        lambda w: env_for(plan.trainings[w.training].settings)
    threads: lambda w: placement.training_cores(plan.trainings[w.training].settings)
    resources:
        **needs("train_network"),
    params:
        flags=untracked(lambda w: plan.trainings[w.training].flags),
        nodes=untracked(lambda w: placement.nodes(plan.trainings[w.training].settings)),
    shell:
        'sh "$XVECFLOW_STEP" train_network --egs {input.egs:q}'
        " --shards {input.shards:q} --finished {output:q} --log {log:q}"
        " --nodes {params.nodes} {params.flags:q}"


rule publish_model:
    input:
        finished=lambda w: plan.models[w.model].origin.finished,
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
