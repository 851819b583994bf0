# Training waits for the checks of data and trial lists, but they must never be a reason to train
# again. So once a training has finished, its gate is a plain file that no rule makes.
# ancient() cannot do this: while the checks are due to run, Snakemake would overlook the changes
# in all that lies beyond the ancient file, and report stale scores as up to date.
rule open_gate:
    input:
        paths.CHECKED,
        expand(paths.RESOLVED_TRIALS, trials=plan.trials),
    output:
        paths.GATE,
    log:
        "results/logs/open_gate/{training}.log",
    wildcard_constraints:
        training=one_of(name for name, each in plan.trainings.items() if not each.is_finished),
    localrule: True
    conda:
        CPU_ENV
    shell:
        "touch {output:q} {log:q}"


rule train_network:
    input:
        egs=lambda w: plan.trainings[w.training].egs.folder,
        clean=lambda w: plan.trainings[w.training].egs.clean_shards,
        augmented=lambda w: plan.trainings[w.training].egs.augmented_shards,
        gate=paths.GATE,
    output:
        paths.TRAINED,
    log:
        "results/logs/train_network/{training}.log",
    conda:
        lambda w: GPU_ENV if plan.trainings[w.training].uses_gpu else CPU_ENV
    threads: lambda w: 4 if plan.trainings[w.training].uses_gpu else 16
    resources:
        gpu=lambda w: int(plan.trainings[w.training].uses_gpu),
        mem_mb=per_attempt(8000),
        runtime=per_attempt(1440),
    params:
        flags=untracked(lambda w: plan.trainings[w.training].flags),
    shell:
        'sh "$XVECFLOW_STEP" train_network --egs {input.egs:q}'
        " --shards {input.clean:q} {input.augmented:q} --finished {output:q} --log {log:q}"
        " {params.flags:q}"


rule publish_model:
    input:
        lambda w: plan.models[w.model].training.finished,
    output:
        weights=paths.named(paths.MODEL, model_card.WEIGHTS),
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
    localrule: True
    conda:
        CPU_ENV
    shell:
        'sh "$XVECFLOW_STEP" publish_model --finished {input:q} --weights {output.weights:q}'
        " --log {log:q}"


rule train:
    input:
        expand(rules.publish_model.output.weights, model=plan.models),
