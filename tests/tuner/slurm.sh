#!/bin/bash
# Starts a one-node Slurm of its own on loopback, and tunes and exports a sample through `srun` workers.
# It needs root, and Debian's slurm-wlm and munge. Usage: tests/tuner/slurm.sh [PATH/weft]
set -euo pipefail

weft=$(realpath "${1:-build/bin/weft}")
export PATH=$PATH:/usr/sbin
for program in munged slurmctld slurmd srun python3; do
  command -v $program >/dev/null || { echo "Skipped: $program is not installed."; exit 77; }
done
((EUID == 0)) || { echo "Skipped: slurmd needs root."; exit 77; }

# The daemons listen where this machine's name points.
node=$(hostname -s)
address=$(getent ahostsv4 "$node" | awk '{ print $1; exit }')
[[ $address == 127.* ]] || { echo "Skipped: $node is not a name of the loopback interface."; exit 77; }

folder=$(mktemp -d)
daemons=()
finish() {
  local status=$?
  ((status == 0)) || { tail -n 8 "$folder"/*.log; squeue; } || true
  ((${#daemons[@]} == 0)) || kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$folder"
}
trap finish EXIT

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }
await() {
  for _ in $(seq 300); do
    "$@" && return
    sleep 0.2
  done
  echo "Timed out: $*" >&2
  return 1
}
node_is_idle() { [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; }
# A worker removes its scratch folder as it ends.
all_have_ended() { [[ -z $(squeue --noheader --states=pending,running; ls "$folder/cache/weft/scratch") ]]; }

chmod 755 "$folder"
mkdir "$folder/state" "$folder/spool"
(umask 077 && head -c 1024 /dev/urandom >"$folder/munge.key")
export SLURM_CONF=$folder/slurm.conf XDG_CACHE_HOME=$folder/cache
cat >"$SLURM_CONF" <<CONF
ClusterName=weft
SlurmctldHost=$node($address)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
KillWait=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=$node NodeAddr=$address CPUs=2
PartitionName=main Nodes=$node Default=YES
CONF

munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
  --pid-file="$folder/munged.pid" --seed-file="$folder/munged.seed" >"$folder/munged.log" 2>&1 &
daemons+=($!)
await test -S "$folder/munge.socket"
slurmctld -D >"$folder/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D -N "$node" >"$folder/slurmd.log" 2>&1 &
daemons+=($!)
await node_is_idle

# The node has room for two workers, so the third stays in the queue, and must hold nothing up.
model=("$("$weft" sample convnet)" --cut /stem/pool/MaxPool_output_0 --target cpu --threads 1)
worker=(--worker "srun --cpus-per-task=1")
"$weft" tune "${model[@]}" "${worker[@]}" "${worker[@]}" "${worker[@]}" --json >"$folder/tune.json"
grep '"candidates": [1-9]' "$folder/tune.json"
await all_have_ended
"$weft" export "${model[@]}" --worker "srun --exclusive" -o "$folder/library"
await all_have_ended

# A front end that is killed leaves no job behind, whether running or queued. It takes the whole model, whose
# candidates do not run out first.
"$weft" tune "${model[0]}" --target cpu --threads 1 "${worker[@]}" "${worker[@]}" "${worker[@]}" --budget 1h >/dev/null 2>&1 &
front_end=$!
three_jobs() { [[ $(squeue --noheader | wc -l) == 3 ]]; }
await three_jobs
kill -KILL $front_end
await all_have_ended
echo "Tuned and exported through srun."
