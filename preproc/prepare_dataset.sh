#!/usr/bin/env bash
# `clickprep prepare` under the name, arguments and environment of NVIDIA's DLRM script.
set -euo pipefail

usage() {
    cat <<TEXT
usage: $0 FREQUENCY_LIMIT {CPU|GPU} [Spark|NVTabular|Dask|Torch] [flags of clickprep prepare]

CPU alone is the local engine, and GPU alone is Spark. All engines give the same output.

  download_dir       the day files (/data/dlrm/criteo)
  final_output_dir   the dataset (/data/dlrm/binary_dataset)
  spark_output_path, output_path or conversion_intermediate_dir   scratch (inside the dataset)
  DGX_VERSION        DGX-2 or DGX-A100: the profile for GPU runs
TEXT
}

refuse() {
    echo "error: $1" >&2
    usage >&2
    exit 2
}

lower() { printf '%s' "$1" | tr '[:upper:]' '[:lower:]'; }

case "${1:-}" in -h | --help) usage && exit 0 ;; esac
[ $# -ge 2 ] || refuse "give a frequency limit and a device"
limit=$1
device=$(lower "$2")
case "$device" in
    cpu) engine=local ;;
    gpu) engine=spark ;;
    *) refuse "the device is CPU or GPU, not '$2'" ;;
esac
shift 2
if [ $# -gt 0 ] && [ "${1#-}" = "$1" ]; then
    engine=$(lower "$1")
    case "$engine" in
        spark | nvtabular | dask | torch) shift ;;
        *) refuse "the engine is Spark, NVTabular, Dask or Torch, not '$1'" ;;
    esac
fi

if [ "$engine" = nvtabular ]; then
    scratch=${output_path:-${spark_output_path:-${conversion_intermediate_dir:-}}}
else
    scratch=${spark_output_path:-${output_path:-${conversion_intermediate_dir:-}}}
fi

checkout=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
environment=.venv
[ "$engine" = nvtabular ] && environment=.venv-nvtabular
if ! program=$(command -v clickprep); then
    program=$checkout/$environment/bin/clickprep
    if [ ! -x "$program" ]; then
        echo "error: clickprep is not on PATH; install it, or run \`make $environment\` in $checkout" >&2
        exit 2
    fi
fi

# The same job on the local engine, which refuses the flags of the other engines.
cpu_command() {
    local words=("$0" "$limit" CPU)
    while [ $# -gt 0 ]; do
        case "${1%%=*}" in
            --conf | --cluster | --master | --scheduler | --engine | --device)
                [[ $1 == *=* || $# -eq 1 ]] || shift
                ;;
            --explain-gpu) ;;
            *) words+=("$1") ;;
        esac
        shift
    done
    printf '%q ' "${words[@]}"
}

# Printed when a GPU run cannot start.
CLICKPREP_CPU_COMMAND=$(cpu_command "$@")
export CLICKPREP_CPU_COMMAND=${CLICKPREP_CPU_COMMAND% }

# NVIDIA's rules then hold, whatever the columns are.
export CLICKPREP_NVIDIA_SCRIPT=1

exec "$program" prepare "${download_dir:-/data/dlrm/criteo}" -o "${final_output_dir:-/data/dlrm/binary_dataset}" \
    --frequency-limit "$limit" --engine "$engine" --device "$device" ${scratch:+--scratch "$scratch"} "$@"
