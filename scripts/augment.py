from xvecflow.augment.stage import augment_shard
from xvecflow.workflow.jobs.step import run

run(augment_shard)
