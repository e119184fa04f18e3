#!/usr/bin/env bash
# A real one-node Kubernetes with fake GPUs, sealed in its own namespaces, for tests.
# Debian 12 with cgroup v1, as root; needs micromamba. See README.md.
#   kubernetes.sh up|down|env DIR                   setting for `up`: CLUSTER_GPUS
#   kubernetes.sh exec DIR COMMAND...               the only way to reach the cluster
#   kubernetes.sh image DIR TAG [BUD-OPTION...] CONTEXT
set -euo pipefail
die() { echo "kubernetes.sh: $*" >&2; exit 1; }
[[ "${1-} $#" =~ ^((up|down|env|_init)\ 2|(exec|image|_build)\ ([3-9]|[0-9]{2,}))$ ]] ||
  die "usage: kubernetes.sh up|down|env DIR | exec DIR COMMAND... | image DIR TAG [BUD-OPTION...] CONTEXT"
((EUID == 0)) || die "run as root"
self=$(realpath "$0") dir=$(realpath -m "$2")
[[ $dir =~ ^[A-Za-z0-9_./-]{2,}$ && ! $dir/ =~ ^/(run|var/lib|var/log)/ ]] ||
  die "DIR must be a plain path outside /run, /var/lib and /var/log"
ip=10.96.0.1       # the node, the pods' gateway and the `kubernetes` Service: no kube-proxy needed
loopback=10.96.0.2 # leads to the cluster's 127.0.0.1, also from pods
export KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/cache PATH=$dir/bin:$PATH:/usr/sbin
tools=$dir/tools
unshare=(unshare --mount --propagation private --pid --fork --kill-child --uts --ipc)

# DIR/pid holds "pid start-time" of the cluster's init, so a recycled pid is never signalled.
born() { awk '$3 != "Z" {print $22}' "/proc/$1/stat" 2>/dev/null; }
alive() { [[ -s $dir/pid ]] && read -r pid t <"$dir/pid" && [[ $(born "$pid") == "$t" ]]; }
gone() { ! alive; }
within() { local end=$((SECONDS + $1)); until "${@:2}" &>/dev/null; do ((SECONDS < end)) || return 1; sleep 0.5; done; }
await() { within 120 "$@" || die "timed out on '$*': see $dir/log"; }
start() { "$@" &>"/var/log/$1.log" & }
inside() { nsenter -t "$pid" -m -p -n -u -i -C env -C "$PWD" "$@"; }

install_missing() {
  [[ ! -e $dir/bin/kubectl ]] || return 0
  [[ -e $tools/bin/kubelet ]] || micromamba create -y -q -p "$tools" -c conda-forge \
    kubernetes-{server,node,client}=1.34.3 kubernetes-helm etcd buildah runc cni-plugins minio-server
  apt-get update -qq
  hash ip nft debootstrap openssl 2>/dev/null ||
    apt-get install -y -qq --no-upgrade --no-install-recommends iproute2 nftables debootstrap openssl
  # Unpacked, not installed: no service is started and no Docker is displaced.
  (cd "$tools" && apt-get download -qq -o APT::Sandbox::User=root containerd busybox-static netavark && for deb in *.deb; do dpkg -x "$deb" deb; done)
  ln -sf "$tools"/deb/usr/bin/* "$tools"/bin/{buildah,runc,etcd,helm,minio,kube*} "$dir/bin"
}

configure() {
  # One self-signed certificate is the CA, the server, the administrator and the token signer.
  openssl req -x509 -newkey rsa:2048 -nodes -days 365 -keyout "$dir/key" -out "$dir/crt" -subj /O=system:masters/CN=admin \
    -addext "subjectAltName=IP:$ip" -addext keyUsage=digitalSignature,keyEncipherment,keyCertSign 2>/dev/null
  install -m 600 /dev/stdin "$KUBECONFIG" <<CONF
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://$ip", certificate-authority: $dir/crt}}]
users: [{name: admin, user: {client-certificate: $dir/crt, client-key: $dir/key}}]
CONF
  cat >"$dir/kubelet.yaml" <<CONF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $dir/crt}}
clusterDNS: [$ip] # nothing listens, so look-ups fail at once
resolvConf: ""
volumePluginDir: /run/volume-plugins
makeIPTablesUtilChains: false
protectKernelDefaults: true
failSwapOn: false
oomScoreAdj: 0
enforceNodeAllocatable: []
evictionHard: {memory.available: 0%, nodefs.available: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
CONF
  cat >"$dir/containerd.toml" <<CONF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$tools/lib/cni", conf_dir = "$dir/cni"}
CONF
  cat >"$dir/cni/pods.conflist" <<CONF
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "ipam": {
  "type": "host-local", "dataDir": "/run/ipam", "routes": [{"dst": "0.0.0.0/0"}],
  "ranges": [[{"subnet": "10.96.0.0/24", "rangeStart": "10.96.0.10", "gateway": "$ip"}]]}}]}
CONF
}

# Process 1 of the cluster. When it is killed, every process, mount and link of the cluster goes too.
_init() {
  read -r pid _ </proc/self/stat # still the host's /proc
  echo "$pid $(born "$pid")" >"$dir/pid"
  hostname node
  mount -t proc proc /proc
  mount -t tmpfs tmpfs /run
  umount -Rl /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do # each is rooted at the fresh cgroup that `up` made
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done < <(grep -v ^0: /proc/self/cgroup)
  mount --bind "$dir/lib" /var/lib
  mount --bind "$dir/log" /var/log
  # Only this network's sysctls stay writable. The kubelet sees private copies of those it insists on.
  mount --bind /proc/sys/net /proc/sys/net
  mount --rbind /proc/sys /proc/sys
  mount -o remount,bind,ro /proc/sys
  for s in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${s#*=}" >"/run/${s//\//.}"
    mount --bind "/run/${s//\//.}" "/proc/sys/${s%=*}"
  done

  ip link set lo up
  ip link add pods address 02:00:00:00:00:01 up type bridge
  ip address add "$ip/24" dev pods
  ip address add "$loopback/24" dev pods
  echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
  for hook in prerouting output; do
    nft "add table nat; add chain nat $hook { type nat hook $hook priority -100; };
         add rule nat $hook ip daddr $loopback dnat to 127.0.0.1"
  done

  start etcd --data-dir=/run/etcd
  start containerd --config="$dir/containerd.toml"
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$ip --secure-port=443 \
    --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP \
    --{tls-cert-file,client-ca-file,kubelet-client-certificate,service-account-key-file}="$dir/crt" \
    --{tls-private-key-file,kubelet-client-key,service-account-signing-key-file}="$dir/key" \
    --service-account-issuer=https://kubernetes.default.svc
  await ctr -n k8s.io images import "$dir/busybox.tar"
  await kubectl get --raw /readyz
  local common=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
  start kube-controller-manager "${common[@]}" --root-ca-file="$dir/crt" --service-account-private-key-file="$dir/key" \
    --flex-volume-plugin-dir=/run/volume-plugins
  start kube-scheduler "${common[@]}"
  start kubelet --kubeconfig="$KUBECONFIG" --config="$dir/kubelet.yaml" --node-ip=$ip
  wait
}

# _build TAG BUD-ARGUMENT... writes DIR/image.tar. Builds use the host's network and CA bundle.
_build() {
  mount --bind "$dir/build" /var/lib
  export BUILDAH_ISOLATION=chroot TMPDIR=/var/lib CONTAINERS_HELPER_BINARY_DIR=$tools/deb/usr/lib/podman
  local policy=--signature-policy=$tools/etc/containers/policy.json ca=/etc/ssl/certs/ca-certificates.crt
  # Straight into the archive, since every copy of an image with torch takes 6 GB.
  local output=docker-archive:$dir/image.tar:$1
  rm -f "$dir/image.tar"
  b() { buildah --storage-driver=overlay --runroot=/var/lib/run "$@"; }
  if [[ $1 == localhost/busybox:1 ]]; then
    mkdir -p /var/lib/busybox/bin
    cp "$tools/deb/bin/busybox" /var/lib/busybox/bin
    chroot /var/lib/busybox /bin/busybox --install -s /bin
    b bud "$policy" -t "$output" -f - /var/lib/busybox <<<$'FROM scratch\nCOPY . /\nCMD ["/bin/sleep", "inf"]'
  else
    local python; python=$(<"${self%/*}/../../../.python-version")
    local base=localhost/python:$python-slim root=/var/lib/base
    if ! b inspect --type image "$base" &>/dev/null; then
      mount --mkdir -t tmpfs -o mode=755 tmpfs $root
      debootstrap --variant=minbase bookworm $root "$MIRROR" >"$dir/log/debootstrap.log"
      rm -rf $root/usr/local $root/var/cache/apt/archives/*.deb
      micromamba create -y -q -p $root/usr/local --relocate-prefix /usr/local --always-copy -c conda-forge "python=$python" pip
      b bud "$policy" -t "$base" -f - $root <<<$'FROM scratch\nCOPY . /\nCMD ["python3"]\n'"ENV PIP_CERT=$ca"
    fi
    b bud "$policy" --pull=never -v $ca:$ca:ro --ulimit="nofile=$(ulimit -Hn)" --ulimit="nproc=$(ulimit -Hu | sed s/unlimited/-1/)" -t "$output" "${@:2}"
  fi
}

image() {
  MIRROR=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Codename: bookworm' | sed -n 1p) \
    "${unshare[@]}" --mount-proc "$self" _build "$dir" "$@" >&2
}

up() {
  [[ ! -e $dir/cgroups ]] || die "already started: run 'down $dir' first"
  [[ -d /sys/fs/cgroup/memory ]] || die "needs cgroup v1"
  mkdir -p "$dir"/{bin,build,cni,lib,log}
  install_missing >&2
  configure
  [[ -e $dir/busybox.tar ]] || { image localhost/busybox:1 2>"$dir/log/busybox.log" || die "see $dir/log/busybox.log"; mv "$dir"/{image,busybox}.tar; }
  trap down EXIT # a failed start leaves nothing running
  (
    # A fresh child of the caller's cgroup in each hierarchy is all that the cluster sees.
    while IFS=: read -r _ controllers path; do
      group=$(mktemp -d "/sys/fs/cgroup/${controllers#name=}$path/kubernetes.XXXXXX")
      echo "$group" >>"$dir/cgroups"
      [[ $controllers != cpuset ]] || for f in cpuset.{cpus,mems}; do cat "$group/../$f" >"$group/$f"; done
      echo $BASHPID >"$group/cgroup.procs"
    done <<<"$(grep -v ^0: /proc/self/cgroup)"
    cd /
    exec setsid "${unshare[@]}" --net --cgroup "$self" _init "$dir"
  ) </dev/null &>"$dir/log/init.log" &
  within 10 alive || die "did not start: see $dir/log/init.log"
  local gpus="{\"nvidia.com/gpu\": \"${CLUSTER_GPUS:-4}\"}"
  await inside kubectl wait --for=condition=Ready node/node --timeout=5s
  await inside kubectl patch node node --subresource=status -p "{\"status\": {\"capacity\": $gpus, \"allocatable\": $gpus}}"
  await inside kubectl get serviceaccount/default configmap/kube-root-ca.crt
  trap - EXIT
  echo "Kubernetes is up: one node with ${CLUSTER_GPUS:-4} fake GPUs" >&2
}

down() {
  [[ -e $dir/cgroups ]] || return 0
  if alive; then kill -KILL "$pid"; fi
  within 30 gone || die "process $pid did not end"
  while read -r group; do
    [[ ! -d $group ]] || within 10 find "$group" -depth -type d -delete || die "could not remove $group"
  done <"$dir/cgroups"
  rm -f "$dir"/{pid,cgroups}
}

case $1 in
  up | down) "$1" ;;
  _init | _build) (($$ == 1)) || die "$1 is internal"; "$1" "${@:3}" ;;
  *) alive || die "not up: $dir" ;;&
  env) echo "export KUBECONFIG=$KUBECONFIG PATH=$dir/bin:\$PATH CLUSTER_LOOPBACK=$loopback" ;;
  exec) CLUSTER_LOOPBACK=$loopback inside "${@:3}" ;;
  image) image "${@:3}"; inside ctr -n k8s.io images import "$dir/image.tar" >&2; rm "$dir/image.tar" ;;
esac
