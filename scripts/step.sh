# Runs the script of one rule: sh step.sh NAME ARGUMENT...
script="$(dirname "$0")/$1.py"
shift
if [ -n "${XVECFLOW_PACKAGE:-}" ]; then
  export PYTHONPATH="$XVECFLOW_PACKAGE"
fi
# OpenMP threads that spin for long make training several times slower on a busy machine.
export GOMP_SPINCOUNT="${GOMP_SPINCOUNT:-10000}"
case "${XVECFLOW_JOB_SERVER:-}" in
  /*) exec "${XVECFLOW_PYTHON:-python}" -I -S "$(dirname "$0")/fork/client.py" "$script" "$@" ;;
esac
exec "${XVECFLOW_PYTHON:-python}" "$script" "$@"
