#!/bin/sh
# Process 1 of the node. The disk that holds this file is mounted at /var/lib, and the root is thrown away.
set -eu
export PATH=/usr/sbin:/usr/bin
cd /var/lib/node
. ./addresses

mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /dev/shm
for dir in /dev/shm /tmp /var/log /opt; do mount -t tmpfs none $dir; done
mount --make-rshared /
modprobe --all virtio_net overlay bridge br_netfilter veth nf_conntrack
echo 1 >/proc/sys/net/ipv4/ip_forward
echo node >/proc/sys/kernel/hostname
echo '127.0.0.1 localhost' >/etc/hosts
: >/etc/resolv.conf
ip link set lo up
ip address add "$NODE/24" dev eth0
ip link set eth0 up
ip route add default via "$HOST"

mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$PODS"}}]}
END
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "breakwater-test-pause:v1"
cni.bin_dir = "/usr/lib/cni"
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $PWD/ca.crt}}
tlsCertFile: $PWD/kubelet.crt
tlsPrivateKeyFile: $PWD/kubelet.key
cgroupDriver: cgroupfs
clusterDNS: [$HOST]
clusterDomain: cluster.local
# A collected image could not be pulled again.
imageGCHighThresholdPercent: 100
runtimeRequestTimeout: 10m
END

containerd --config containerd.toml --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
# The node registers only after this, so no pod can ask for an image too early.
for image in images/*; do ctr --namespace k8s.io images import "$image"; done
./kube-proxy --kubeconfig kubeconfig --cluster-cidr "$PODS" --conntrack-max-per-core 0 &
./kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip "$NODE"
