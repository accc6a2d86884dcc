#!/usr/bin/env bash
# Process 1 of the sandbox: starts Kubernetes and KubeRay in the current folder and touches ./ready.
# node.py runs it in new namespaces, so the network has no route out and its end is the end of everything.
set -euo pipefail
[ $$ = 1 ] || { echo "Start the sandbox with 'make cluster'." >&2; exit 2; }
STATE=$PWD
NODE_IP=10.244.0.1
export KUBECONFIG=$STATE/inner.kubeconfig

launch() { local name=$1; shift; "$@" >>"log/$name.log" 2>&1 & }
# Starts it again whenever the file restart-NAME appears.
restartable() {
  local name=$1; shift
  while true; do
    "$@" >>"log/$name.log" 2>&1 &
    until [ -e "restart-$name" ]; do sleep 0.2; done
    kill -9 $! && wait $! 2>/dev/null || true
    rm "restart-$name"
  done &
}
await() {
  for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
  echo "Gave up waiting for: $*" >&2
  exit 1
}

isolate_from_host() {
  hostname node
  mount --make-rshared /
  for folder in /run /var/lib /var/log /sys/fs/cgroup; do mount -t tmpfs tmpfs $folder; done
  for controller in cpu cpuacct cpuset memory devices freezer blkio pids; do
    mkdir /sys/fs/cgroup/$controller
    mount -t cgroup -o $controller cgroup /sys/fs/cgroup/$controller
  done
  mkdir /sys/fs/cgroup/systemd
  mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
  # The kubelet sets these machine-wide unless they already read as it wishes.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=/run/$(basename "${setting%=*}")
    echo "${setting#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${setting%=*}"
  done
  ip link set lo up
  ip link add cni0 type bridge
  ip addr add $NODE_IP/16 dev cni0
  ip link set cni0 up
  ip route add 10.96.0.0/16 dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo "nameserver $NODE_IP" >resolv.conf
  mount --bind resolv.conf /etc/resolv.conf
}

write_kubeconfig() {
  cat >"$1" <<YAML
apiVersion: v1
kind: Config
clusters:
  - name: sandbox
    cluster: {server: "https://127.0.0.1:$2", certificate-authority-data: $(base64 -w0 tls.crt)}
users: [{name: admin, user: {token: $ADMIN_TOKEN}}]
contexts: [{name: sandbox, context: {cluster: sandbox, user: admin}}]
current-context: sandbox
YAML
}

start_api_server() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -keyout tls.key -out tls.crt -subj /CN=kubernetes \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  ADMIN_TOKEN=$(openssl rand -hex 16)
  echo "$ADMIN_TOKEN,admin,1,system:masters" >tokens.csv
  write_kubeconfig inner.kubeconfig 6443
  write_kubeconfig kubeconfig "$PORT"
  launch etcd etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
  restartable apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $NODE_IP \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv \
    --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 --allow-privileged \
    --service-account-key-file tls.crt --service-account-signing-key-file tls.key \
    --service-account-issuer https://kubernetes.default.svc --kubelet-preferred-address-types InternalIP
  launch relay socat "UNIX-LISTEN:$STATE/api.sock,fork,backlog=512" TCP:127.0.0.1:6443,nodelay
}

start_container_runtime() {
  mkdir cni
  cat >cni/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "hairpinMode": true,
  "ipam": {"type": "host-local", "routes": [{"dst": "0.0.0.0/0"}],
           "ranges": [[{"subnet": "10.244.0.0/16", "gateway": "$NODE_IP"}]]}}]}
JSON
  cat >containerd.toml <<TOML
version = 2
root = "$STATE/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$STATE/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "$STATE/runtime-spec.json"
TOML
  launch containerd containerd --config containerd.toml
  await ctr version
  for image in images/*.tar; do ctr -n k8s.io images import "$image" >/dev/null; done
}

start_controllers() {
  await kubectl get --raw /readyz
  # Before the controllers: the garbage collector would take 30 s to notice kinds that came later.
  kubectl apply --server-side -f "$CRDS" >/dev/null
  await kubectl wait --for=condition=Established crd --all --timeout=20s
  launch controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --service-account-private-key-file tls.key --root-ca-file tls.crt
  launch scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
  launch proxy kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0
  cat >Corefile <<CONF
.:53 {
  bind $NODE_IP
  kubernetes cluster.local in-addr.arpa {
    kubeconfig $KUBECONFIG sandbox
    pods insecure
    ttl 1
  }
}
CONF
  launch coredns coredns -conf Corefile
  launch kuberay "$OPERATOR" --enable-leader-election=false
}

start_kubelet() {
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
oomScoreAdj: 0
YAML
  launch kubelet kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip $NODE_IP --root-dir /var/lib/kubelet
  await kubectl wait --for=condition=Ready node/node --timeout=20s
  # The scheduler counts these GPUs and Ray numbers them; no device stands behind them.
  kubectl patch node node --subresource=status --type=merge \
    -p '{"status": {"capacity": {"nvidia.com/gpu": "8"}}}' >/dev/null
}

mkdir log
isolate_from_host
start_api_server
start_container_runtime
start_controllers
start_kubelet
await kubectl get serviceaccount default
await grep -q 'Starting workers' log/kuberay.log
touch ready
wait
