package sandbox

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// Offsets from Sandbox.BasePort.
const (
	apiServerPort = iota
	etcdPort
	etcdPeerPort
	kueueWebhookPort
	kueueHealthPort
	kueueMetricsPort
	kueueProfilePort
	kueueVisibilityPort
	standbyWebhookPort
	standbyVisibilityPort
	kubeletPort
	jobSetWebhookPort
	tektonWebhookPort
	// Each of Tekton's three programs takes a probe port and a profiling port.
	tektonPorts
	portCount = tektonPorts + 6
)

// The range lies below the ephemeral ports, so that an outgoing
// connection cannot take the port of a stopped component.
const firstPort, lastPort = 15000, 32000

func freePorts() (int, error) {
	for range 100 {
		base := firstPort + rand.IntN((lastPort-firstPort)/portCount)*portCount
		if allFree(base) {
			return base, nil
		}
	}
	return 0, errors.New("found no block of free ports; bring another sandbox down")
}

func allFree(base int) bool {
	for port := base; port < base+portCount; port++ {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return false
		}
		_ = listener.Close()
	}
	return true
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func (s *Sandbox) port(offset int) string { return strconv.Itoa(s.BasePort + offset) }

func (s *Sandbox) address(offset int) string { return loopback(s.BasePort + offset) }

// KueueProfileURL is where the manager serves pprof.
func (s *Sandbox) KueueProfileURL() string {
	return "http://" + s.address(kueueProfilePort) + "/debug/pprof"
}

// KueueMetricsURL is where the manager serves metrics. It takes the administrator's token.
func (s *Sandbox) KueueMetricsURL() string {
	return "https://" + s.address(kueueMetricsPort) + "/metrics"
}
