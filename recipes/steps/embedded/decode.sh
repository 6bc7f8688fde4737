#!/usr/bin/env bash
# decode.sh MODEL FEATS_SCP: print the hypotheses.
set -euo pipefail
featenh decode "$1/recogniser.npz" "scp:$2"
