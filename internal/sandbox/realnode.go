package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
)

const nodeName = "node"

var apiServerInNode = net.JoinHostPort(node.APIServerAddress, "443")

// startRealNode returns once the kubelet is ready and has its images.
func (s *Sandbox) startRealNode(ctx context.Context) error {
	credentials, err := s.nodeCredentials()
	if err != nil {
		return err
	}
	if err := s.Node.Create(credentials); err != nil {
		return err
	}
	if err := s.spawn(program{name: nodeName, path: s.binary("sandbox"), args: []string{"node", "--dir", s.Dir}, isolated: true}); err != nil {
		return err
	}
	c, err := s.Client()
	if err != nil {
		return err
	}
	err = s.await(ctx, nodeName, func(ctx context.Context) error {
		var object corev1.Node
		if err := c.Get(ctx, client.ObjectKey{Name: node.Name}, &object); err != nil {
			return err
		}
		return checkReady(&object)
	})
	if err != nil {
		return err
	}
	return s.Node.LoadBaseImages(ctx)
}

func (s *Sandbox) nodeCredentials() (node.Credentials, error) {
	config, err := clientcmd.LoadFromFile(s.Kubeconfig())
	if err != nil {
		return node.Credentials{}, err
	}
	config.Clusters[s.Context].Server = "https://" + apiServerInNode
	kubeconfig, kubeconfigErr := clientcmd.Write(*config)
	cert, certErr := os.ReadFile(s.state(servingCertFile))
	key, keyErr := os.ReadFile(s.state(servingKeyFile))
	ca, caErr := os.ReadFile(s.state(proxyCertFile))
	return node.Credentials{Kubeconfig: kubeconfig, ServingCert: cert, ServingKey: key, ClientCA: ca}, errors.Join(kubeconfigErr, certErr, keyErr, caErr)
}

// LoadImage gives the real node the images of an archive.
func (s *Sandbox) LoadImage(ctx context.Context, archive string) error {
	if s.Node == nil || !s.alive(nodeName) {
		return fmt.Errorf("no real node is up in %s; use \"sandbox up --real-node\"", s.Dir)
	}
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	return s.Node.LoadImages(ctx, file)
}

func inNodeNetwork[Socket any](s *Sandbox, open func() (Socket, error)) (socket Socket, err error) {
	p, err := s.process(nodeName)
	if err != nil {
		return socket, err
	}
	defer p.Close()
	pid, err := p.pid()
	if err != nil || !p.alive() {
		return socket, errors.Join(errors.New("the real node is not up"), err)
	}
	return node.InNetworkOf(pid, open)
}

// relayAPIServer lets the kubelet and the Pods reach the API server, and nothing else of this machine.
func (s *Sandbox) relayAPIServer(ctx context.Context) {
	var listener net.Listener
	// The address exists only once the node has set its network up.
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		var err error
		listener, err = inNodeNetwork(s, func() (net.Listener, error) { return net.Listen("tcp", apiServerInNode) })
		return err == nil, nil
	})
	for err == nil {
		var caller net.Conn
		if caller, err = listener.Accept(); err != nil {
			break
		}
		go func() {
			defer caller.Close()
			if backend, err := net.Dial("tcp", s.address(apiServerPort)); err == nil {
				splice(caller, backend)
			}
		}()
	}
	log.Print(err)
}
