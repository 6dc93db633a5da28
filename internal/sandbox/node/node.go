// Package node runs a real kubelet, containerd and runc in namespaces and a cgroup of their own.
// The machine's files are read-only in there, and no network interface leads out.
package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"sigs.k8s.io/yaml"
)

const (
	// Name is that of the Node object.
	Name = "real-1"
	// Address is the kubelet's, and the gateway of the Pods.
	Address = "10.88.0.1"
	// APIServerAddress is the first address of the Service range, at which Pods expect the API server.
	APIServerAddress = "10.96.0.1"

	bridge = "cni0"
	// These are paths as the node sees them.
	programsDir      = "/run/programs"
	configDir        = "/run/config"
	containerdSocket = "/run/containerd/containerd.sock"
)

// Network holds the addresses of the node and its Pods.
var Network = netip.MustParsePrefix("10.88.0.0/16")

// ownDirs are the only folders that the node can write to. Each lies below Node.Dir.
var ownDirs = []string{"/var/lib", "/var/log", "/tmp", "/run"}

// Node says where a node's parts are on the machine.
type Node struct {
	// Dir receives all that the node writes.
	Dir string
	// Programs is the folder that "make node" filled.
	Programs string
	Cgroups  []Cgroup
}

// Credentials are PEM files, apart from the kubeconfig.
type Credentials struct {
	Kubeconfig, ServingCert, ServingKey []byte
	// ClientCA signs the only client that the kubelet answers.
	ClientCA []byte
}

// New returns a node that has not been created yet, or an error that lists all that the machine lacks for one.
func New(dir, programs string) (*Node, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("a real node needs Linux")
	}
	var lacks []error
	if os.Geteuid() != 0 {
		lacks = append(lacks, errors.New("a real node needs root, to make namespaces and a cgroup; run the command with sudo"))
	}
	if _, err := exec.LookPath("ip"); err != nil {
		lacks = append(lacks, errors.New(`a real node needs the program ip; run "apt-get install iproute2"`))
	}
	var missing []string
	for _, name := range append([]string{"kubelet", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "bridge", "host-local", "loopback", "busybox", "bash"}, TektonHelpers...) {
		if _, err := os.Stat(filepath.Join(programs, name)); err != nil {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		lacks = append(lacks, fmt.Errorf(`%s lacks %s; run "make node", which fetches them from Debian and conda-forge and installs nothing`, programs, strings.Join(missing, ", ")))
	}
	cgroups, err := chooseCgroups(os.DirFS("/"))
	return &Node{Dir: dir, Programs: programs, Cgroups: cgroups}, errors.Join(append(lacks, err)...)
}

// Path returns where a file of the node is on the machine.
func (n *Node) Path(inNode string) string { return filepath.Join(n.Dir, inNode) }

// Create makes the node's cgroups, folders and configuration.
func (n *Node) Create(credentials Credentials) error {
	for _, dir := range append([]string{programsDir, configDir}, ownDirs...) {
		if err := os.MkdirAll(n.Path(dir), 0o755); err != nil {
			return err
		}
	}
	kubelet, kubeletErr := kubeletConfig()
	network, networkErr := json.Marshal(map[string]any{"cniVersion": "1.0.0", "name": "pods", "plugins": []any{map[string]any{
		"type": "bridge", "bridge": bridge, "isDefaultGateway": true, "ipam": map[string]any{"type": "host-local", "subnet": Network},
	}}})
	errs := []error{kubeletErr, networkErr}
	for name, content := range map[string][]byte{
		"containerd.toml": []byte(containerdConfig), "kubelet.yaml": kubelet, "pods.conflist": network, "kubeconfig": credentials.Kubeconfig,
		"serving.crt": credentials.ServingCert, "serving.key": credentials.ServingKey, "client-ca.crt": credentials.ClientCA,
	} {
		errs = append(errs, os.WriteFile(filepath.Join(n.Path(configDir), name), content, 0o600))
	}
	for _, cgroup := range n.Cgroups {
		errs = append(errs, cgroup.create())
	}
	return errors.Join(errs...)
}

// Remove deletes what Create made. The node's first process must have ended, which ends all the others.
func (n *Node) Remove() error {
	var errs []error
	for _, cgroup := range n.Cgroups {
		errs = append(errs, cgroup.remove())
	}
	return errors.Join(append(errs, os.RemoveAll(n.Dir))...)
}

// containerd would otherwise load a kernel module and an AppArmor profile, write to /opt, and lower OOM scores.
const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[debug]
level = "warn"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + pauseImage + `"
disable_apparmor = true
restrict_oom_score_adj = true
cni = {bin_dir = "` + programsDir + `", conf_dir = "` + configDir + `"}
`

func kubeletConfig() ([]byte, error) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	return yaml.Marshal(map[string]any{
		"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		"address": Address, "tlsCertFile": configDir + "/serving.crt", "tlsPrivateKeyFile": configDir + "/serving.key",
		"authentication": map[string]any{"x509": map[string]any{"clientCAFile": configDir + "/client-ca.crt"}, "webhook": map[string]any{"enabled": false}},
		"authorization":  map[string]any{"mode": "AlwaysAllow"},
		// The node takes the machine as it finds it.
		"failCgroupV1": false, "failSwapOn": false, "makeIPTablesUtilChains": false, "oomScoreAdj": 0, "maxOpenFiles": files.Max,
		"resolvConf": "", "volumePluginDir": "/var/lib/kubelet/volume-plugins",
		// A full disk must not cost the node its images, which it could not pull again, or its Pods.
		"evictionHard": map[string]any{"memory.available": "0%"}, "imageGCHighThresholdPercent": 100,
		// A Pod that overfills a volume is then evicted within seconds.
		"volumeStatsAggPeriod": "5s",
	})
}
