#!/usr/bin/env bash
# train_noise.sh FRONT_END_OPTION NOISE_DIR OUT: make OUT/NAME.npz from each noise in NOISE_DIR/train, if there is any.
set -euo pipefail
front_end=$1 noise=$2/train out=$3

[ -d "$noise" ] || exit 0
"$(dirname "$0")/features.sh" "$front_end" "$noise" "$out"
while read -r name location; do
  featenh train-noise "$front_end" scp:- "$out/$name.npz" <<<"$name $location"
done <"$out/feats.scp"
