package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
)

const (
	// dialTimeout gives up on a Pod that has just gone.
	dialTimeout = 2 * time.Second
	// The path is relative to the programs' folder, because that of a socket must be short.
	serviceSocket = "services.sock"
	egressFile    = "egress.yaml"
	egressConfig  = `
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: ` + serviceSocket + `}}}
`
)

// proxiesServices reports whether the API server has Pods to reach, which it does through the agent. Manifests then work with no edit.
func (s *Sandbox) proxiesServices() bool { return s.WithoutKueue || s.RealNode }

func (s *Sandbox) egressArgs() ([]string, error) {
	if !s.proxiesServices() {
		return nil, nil
	}
	return []string{"--egress-selector-config-file=" + egressFile}, os.WriteFile(s.state(egressFile), []byte(egressConfig), 0o600)
}

// podHost gives each Pod a loopback address of its own, so that it keeps its ports.
func podHost(uid types.UID) string {
	sum := sha256.Sum256([]byte(uid))
	return net.IPv4(127, 1+sum[0]%254, sum[1], 1+sum[2]%254).String()
}

// proxyServices plays kube-proxy for the API server.
func (s *Sandbox) proxyServices(c client.Client) error {
	listener, err := net.Listen("unix", serviceSocket)
	if err != nil {
		return err
	}
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		backend, err := s.dialService(request.Context(), c, request.URL.Host)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer backend.Close()
		caller, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer caller.Close()
		fmt.Fprint(caller, "HTTP/1.1 200 OK\r\n\r\n")
		splice(caller, backend)
	}))
}

// splice copies in both directions until one side hangs up, and closes the backend.
func splice(caller, backend net.Conn) {
	defer backend.Close()
	go func() {
		_, _ = io.Copy(backend, caller)
		_ = backend.Close()
	}()
	_, _ = io.Copy(caller, backend)
}

// dialService never leaves this machine.
func (s *Sandbox) dialService(ctx context.Context, c client.Client, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if host == "localhost" || net.ParseIP(host).IsLoopback() {
		return net.Dial("tcp", address)
	}
	if ip, err := netip.ParseAddr(host); err == nil && node.Network.Contains(ip) {
		return inNodeNetwork(s, func() (net.Conn, error) { return net.DialTimeout("tcp", address, dialTimeout) })
	}
	var services corev1.ServiceList
	if err := c.List(ctx, &services, client.MatchingFields{"spec.clusterIP": host}); err != nil {
		return nil, err
	}
	for _, service := range services.Items {
		for _, servicePort := range service.Spec.Ports {
			if strconv.Itoa(int(servicePort.Port)) == port {
				return s.dialEndpoint(ctx, c, &service, servicePort.Name)
			}
		}
	}
	return nil, fmt.Errorf("no Service is at %s", address)
}

func (s *Sandbox) dialEndpoint(ctx context.Context, c client.Client, service *corev1.Service, portName string) (net.Conn, error) {
	var list discoveryv1.EndpointSliceList
	if err := c.List(ctx, &list, client.InNamespace(service.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service.Name}); err != nil {
		return nil, err
	}
	for _, slice := range list.Items {
		for _, port := range slice.Ports {
			for _, endpoint := range slice.Endpoints {
				if ptr.Deref(port.Name, "") == portName && ptr.Deref(endpoint.Conditions.Ready, true) {
					host := podHost(endpoint.TargetRef.UID)
					if ptr.Deref(endpoint.NodeName, "") == node.Name {
						host = endpoint.Addresses[0]
					}
					return s.dialService(ctx, c, net.JoinHostPort(host, strconv.Itoa(int(*port.Port))))
				}
			}
		}
	}
	return nil, errors.New("no Pod serves " + service.Name)
}
