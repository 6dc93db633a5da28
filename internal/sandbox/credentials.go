package sandbox

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"net"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
)

const (
	servingCertFile = "apiserver.crt"
	servingKeyFile  = "apiserver.key"
	signingKeyFile  = "serviceaccounts.key"
	proxyCertFile   = "proxy.crt"
	proxyKeyFile    = "proxy.key"
	tokensFile      = "tokens.csv"
)

func (s *Sandbox) writeCredentials() error {
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", []net.IP{net.ParseIP(node.Address), net.ParseIP(node.APIServerAddress)}, []string{"localhost"})
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	return errors.Join(
		os.WriteFile(s.state(servingCertFile), cert, 0o600),
		os.WriteFile(s.state(servingKeyFile), key, 0o600),
		os.WriteFile(s.state(signingKeyFile), signingKey, 0o600),
		os.WriteFile(s.state(tokensFile), []byte(token+",admin,admin,system:masters\n"), 0o600),
		s.writeKubeconfig(s.Kubeconfig(), token),
		s.writeProxyCert(),
	)
}

// writeProxyCert writes a client certificate that is its own CA.
func (s *Sandbox) writeProxyCert() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	cert, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: "front-proxy"}, key)
	if err != nil {
		return err
	}
	certPEM, certErr := certutil.EncodeCertificates(cert)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	return errors.Join(certErr, keyErr, os.WriteFile(s.state(proxyCertFile), certPEM, 0o600), os.WriteFile(s.state(proxyKeyFile), keyPEM, 0o600))
}

func (s *Sandbox) writeKubeconfig(path, token string) error {
	ca, err := os.ReadFile(s.state(servingCertFile))
	if err != nil {
		return err
	}
	name := s.Context
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + s.address(apiServerPort), CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

// RESTConfig returns the administrator's client configuration, with no rate limit.
func (s *Sandbox) RESTConfig() (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", s.Kubeconfig())
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}

// Client returns the administrator's client. It knows the types of Kubernetes, Tekton and Kueue.
func (s *Sandbox) Client() (client.WithWatch, error) {
	config, err := s.RESTConfig()
	if err != nil {
		return nil, err
	}
	return client.NewWithWatch(config, client.Options{Scheme: scheme})
}
