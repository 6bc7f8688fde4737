#!/usr/bin/env bash
# train.sh FRONT_END_OPTION LEXICON FEATS TEXT OUT. With an empty LEXICON, the models are of whole words.
set -euo pipefail
featenh train-recogniser "$1" --lexicon="$2" "scp:$3/feats.scp" "$4" "$5/recogniser.npz"
