#!/usr/bin/env bash
# features.sh FRONT_END_OPTION DATA_DIR OUT: make OUT/feats.scp. A directory with no audio gives its own features.
set -euo pipefail
front_end=$1 data=$2 out=$3
table=ark,scp:$out/feats.ark,$out/feats.scp

if [[ $front_end == --sphinx-params=* ]]; then
  python3 "$(dirname "$0")/sphinx/features.py" "${front_end#*=}" "$data" "$table"
elif [ -f "$data/feats.scp" ] && [ ! -f "$data/wav.scp" ]; then
  featenh enhance --method=none "$front_end" "scp:$data/feats.scp" "$table"
else
  featenh compute-features --resample "$front_end" "$data" "$table"
fi
sort -k 1,1 -o "$out/feats.scp" "$out/feats.scp"
