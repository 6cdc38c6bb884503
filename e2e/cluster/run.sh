#!/usr/bin/env bash
# Usage: run.sh NAME COMMAND...
# Runs the command with a new cluster, named in $ROTA_CLUSTER, and then removes the cluster unless KEEP_CLUSTER=1.
set -euo pipefail
. "$(dirname "$0")/../settings.sh"

[ $# -ge 2 ] || die "usage: run.sh NAME COMMAND..."
use_cluster "$1"
shift

finish() {
    if [ "${KEEP_CLUSTER:-}" = 1 ]; then
        say "Keeping the cluster: export KUBECONFIG=$KUBECONFIG"
    else
        "$ROOT/e2e/cluster/down.sh" "$CLUSTER"
    fi
}
trap finish EXIT

"$ROOT/e2e/cluster/up.sh" "$CLUSTER"
ROTA_CLUSTER=$CLUSTER "$@"
