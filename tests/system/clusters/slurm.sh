#!/usr/bin/env bash
# A real Slurm (with sacct and fake GPUs) on loopback, for tests. Debian 12, as root.
#   slurm.sh up DIR;  eval "$(slurm.sh env DIR)";  ...;  slurm.sh down DIR
# Settings for `up`: CLUSTER_NODES, CLUSTER_GPUS (per node), CLUSTER_MAX_ARRAY and
# CLUSTER_PORT (the first of NODES + 2 consecutive ports). See README.md.
set -euo pipefail
die() { echo "slurm.sh: $*" >&2; exit 1; }
[[ $# == 2 && $1 =~ ^(up|down|env)$ ]] || die "usage: slurm.sh up|down|env DIR"
dir=$(realpath -m "$2")
[[ $dir =~ ^[A-Za-z0-9_./-]{2,70}$ ]] || die "DIR must be a plain path of at most 70 characters (it holds sockets)"
nodes=${CLUSTER_NODES:-2} gpus=${CLUSTER_GPUS:-4} port=${CLUSTER_PORT:-16817}
export SLURM_CONF=$dir/slurm.conf PATH=/usr/sbin:/usr/bin:$PATH

# DIR/pids has one "pid start-time" line per daemon, so a recycled pid is never signalled.
born() { awk '$3 != "Z" {print $22}' "/proc/$1/stat" 2>/dev/null; }
alive() { [[ $(born "$1") == "$2" ]]; }
gone() { ! alive "$@"; }
start() { setsid "${@:2}" </dev/null >>"$dir/log/$1.log" 2>&1 & echo "$! $(born $!)" >>"$dir/pids"; }
within() { local end=$((SECONDS + $1)); until "${@:2}" &>/dev/null; do ((SECONDS < end)) || return 1; sleep 0.2; done; }
await() { within 60 "$@" || die "timed out on '$*': see $dir/log"; }
listening() { (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
all_idle() { [[ $(sinfo -h -t idle -o '%D %t') == "$nodes idle" ]]; }
no_jobs() { [[ -z $(timeout 5 squeue -h) ]]; }

install_missing() { # meant for containers and CI: on a systemd host, apt also starts the packaged services
  hash munged slurmctld slurmd slurmdbd sbatch mariadbd 2>/dev/null && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    slurmctld slurmd slurmdbd slurm-client munge mariadb-server
}

configure() {
  local host; host=$(hostname -s)
  cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
# cred_expire is also how long a requeued job waits (default 120 s).
AuthInfo=socket=$dir/munge.sock,cred_expire=10
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/run/slurmctld.pid
SlurmdPidFile=$dir/run/%n.pid
SlurmdLogFile=$dir/log/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$((port + 1))
AccountingStoragePass=$dir/munge.sock
AccountingStorageTRES=gres/gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1024
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
MaxArraySize=${CLUSTER_MAX_ARRAY:-16}
KillWait=5
ReturnToService=2
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node[1-$nodes] NodeHostname=$host NodeAddr=127.0.0.1 Port=[$((port + 2))-$((port + 1 + nodes))] Sockets=1 CoresPerSocket=32 ThreadsPerCore=1 RealMemory=262144 Gres=gpu:$gpus
PartitionName=gpu Nodes=ALL Default=YES MaxTime=INFINITE State=UP
CONF
  for ((i = 0; i < gpus; i++)); do
    ln -sfn /dev/null "$dir/dev/gpu$i" # CUDA_VISIBLE_DEVICES is only set for device files
    echo "Name=gpu File=$dir/dev/gpu$i Flags=nvidia_gpu_env"
  done >"$dir/gres.conf"
  # Clients that still find this cluster when SLURM_* is cleared (submitit's clean_env does that).
  for c in sbatch srun salloc squeue scancel scontrol sinfo sacct; do
    printf '#!/bin/sh\nSLURM_CONF=%s exec /usr/bin/%s "$@"\n' "$SLURM_CONF" "$c" | install /dev/stdin "$dir/bin/$c"
  done
  # slurmd always loads a cgroup plugin. v1 does nothing until used; v2 makes a scope at once.
  printf 'CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n' >"$dir/cgroup.conf"
  install -m 600 /dev/stdin "$dir/slurmdbd.conf" <<CONF
DbdHost=localhost
DbdPort=$((port + 1))
CommunicationParameters=NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
PidFile=$dir/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
CONF
}

up() {
  ((EUID == 0)) || die "run as root"
  [[ ! -e $dir/pids ]] || die "already started: run 'down $dir' first"
  # NoInAddrAny binds to whatever the host name resolves to.
  [[ $(getent ahostsv4 "$(hostname)") == 127.0.0.1\ * ]] || die "the host name must resolve to 127.0.0.1"
  for p in $(seq "$port" $((port + 1 + nodes))); do
    ! listening "$p" || die "port $p is in use: set CLUSTER_PORT"
  done
  install_missing >&2
  mkdir -p "$dir"/{bin,log,run,state,spool,dev}
  configure
  trap down EXIT # a failed start leaves nothing running

  head -c 128 /dev/urandom | install -m 600 /dev/stdin "$dir/munge.key"
  start munged munged -F --force --origin=127.0.0.1 --socket="$dir/munge.sock" \
    --key-file="$dir/munge.key" --pid-file="$dir/run/munged.pid" --seed-file="$dir/run/munged.seed"
  local db=(--no-defaults --user=root --datadir="$dir/db" --innodb-log-file-size=16M --innodb-flush-log-at-trx-commit=0)
  [[ -d $dir/db ]] || mariadb-install-db "${db[@]}" --skip-test-db &>"$dir/log/db-install.log" || die "see $dir/log/db-install.log"
  start mariadb mariadbd "${db[@]}" --skip-networking --socket="$dir/db.sock"
  await munge -n -S "$dir/munge.sock"
  await mariadb-admin --no-defaults --socket="$dir/db.sock" ping
  MYSQL_UNIX_PORT=$dir/db.sock start slurmdbd slurmdbd -D
  await sacctmgr -n list cluster
  start slurmctld slurmctld -D
  await listening "$port"
  for n in $(seq "$nodes"); do start "node$n.stderr" slurmd -D -N "node$n"; done
  await all_idle
  trap - EXIT
  echo "Slurm is up: $nodes nodes with $gpus fake GPUs each" >&2
}

down() {
  [[ -e $dir/pids ]] || return 0
  # Jobs outlive their slurmd, so cancel them first (only if this DIR's munged still runs).
  if read -r pid t <"$dir/pids" && alive "$pid" "$t" && timeout 10 scancel --partition=gpu 2>/dev/null; then
    within 30 no_jobs || echo "slurm.sh: some jobs did not end" >&2
  fi
  tac "$dir/pids" | while read -r pid t; do
    alive "$pid" "$t" || continue
    kill "$pid" || true
    within 15 gone "$pid" "$t" || kill -KILL "$pid" || true
  done
  rm "$dir/pids"
}

case $1 in
  up) up ;;
  down) down ;;
  env) [[ -e $dir/pids ]] || die "not up: $dir"; echo "export SLURM_CONF=$SLURM_CONF PATH=$dir/bin:\$PATH" ;;
esac
