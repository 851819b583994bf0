from xvecflow.features.data_stage import make_trial_list
from xvecflow.workflow.jobs.step import run

run(make_trial_list)
