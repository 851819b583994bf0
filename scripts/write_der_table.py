from xvecflow.analysis.der_table import write_der_table
from xvecflow.workflow.jobs.step import run

run(write_der_table)
