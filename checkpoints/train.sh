#!/bin/sh
# Makes the shipped models in the current folder, and skips what is already there. Name steps to run only those.
#   GEOMETRY=icecube86.parquet MIE=tables/mie FTP=tables/ftp sh checkpoints/train.sh [STEP...]
# MIE and FTP come from `neptune tabulate --ice` on SPICE Mie (--quick) and SPICE FTP-v3m.
set -eu
recipes=$(dirname "$0")

make_once() {
    out=$1
    shift
    [ -e "$out" ] || neptune "$@" --out "$out"
}

in_mie() { make_once "$@" --geometry "$GEOMETRY" --tables "$MIE"; }
in_ftp() { make_once "$@" --geometry "$GEOMETRY" --tables "$FTP"; }
# Bare photon counts, as Prometheus writes them.
as_counts() { in_mie "$@" --charge_spread 0 --jitter_ns 0 --saturation_pe_per_ns 0 --efficiency 0.6; }

events() {
    make_once tracks-builtin simulate --kind track --events 45000 --seed 101
    in_mie tracks-mie simulate --kind track --events 60000 --seed 102
    as_counts tracks-counts simulate --kind track --events 25000 --seed 103
    make_once showers-builtin simulate --kind cascade --events 25000 --seed 104
    in_mie showers-mie simulate --kind cascade --events 12000 --seed 105
    as_counts showers-counts simulate --kind cascade --events 8000 --seed 106
    in_ftp tracks-ftp simulate --kind track --events 35000 --seed 107
    in_ftp showers-ftp simulate --kind cascade --events 25000 --seed 108
    # Single showers as bright as the double ones, so that charge alone does not tell them apart.
    bright="simulate --kind double-cascade --double_share 0.4 --min_energy 1e5"
    make_once doubles-builtin $bright --events 8000 --seed 109
    in_ftp doubles-ftp $bright --events 5000 --seed 110
    in_mie doubles-mie $bright --events 3000 --seed 111
}

encoder() { make_once neptune-small pretrain --config "$recipes/encoder.yaml"; }
trunk() { make_once trunk finetune --config "$recipes/trunk.yaml"; }
direction() { make_once neptune-small-direction finetune --config "$recipes/direction.yaml"; }
energy() { make_once neptune-small-energy finetune --config "$recipes/energy.yaml"; }
double_cascade() { make_once neptune-small-double-cascade finetune --config "$recipes/double_cascade.yaml"; }
hexcnn() { make_once neptune-hexcnn finetune --config "$recipes/hexcnn.yaml"; }

for step in ${*:-events encoder trunk direction energy double_cascade hexcnn}; do
    "$step"
done
