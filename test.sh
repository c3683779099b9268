#!/usr/bin/env bash
# Set up .venv if need be, and run the tests. Options go to pytest; --slow adds the slow tests.
set -euo pipefail
cd "$(dirname "$0")"
source scripts/setup.sh
install_project "$PWD" "[test]"
OMP_NUM_THREADS=1 exec pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
