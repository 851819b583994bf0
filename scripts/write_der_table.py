from xvecflow.report.der_table import write_der_table
from xvecflow.workflow.step import run

run(write_der_table)
