# Runs the script of one rule: sh step.sh NAME ARGUMENT...
script="$(dirname "$0")/$1.py"
shift
if [ -n "${XVECFLOW_PACKAGE:-}" ]; then
  export PYTHONPATH="$XVECFLOW_PACKAGE"
fi
exec "${XVECFLOW_PYTHON:-python}" "$script" "$@"
