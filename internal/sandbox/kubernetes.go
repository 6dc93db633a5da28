package sandbox

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	etcdName              = "etcd"
	controllerManagerName = "controller-manager"
)

var kubernetesControllers = []string{
	"clusterrole-aggregation", "deployment", "garbagecollector", "job", "namespace", "persistentvolume-binder",
	"pv-protection", "pvc-protection", "replicaset", "resourcequota", "serviceaccount", "statefulset",
}

func (s *Sandbox) etcd() program {
	clientURL := "http://" + s.address(etcdPort)
	return program{name: etcdName, path: s.binary("etcd"), args: []string{
		"--data-dir=" + etcdName, "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls=" + clientURL, "--advertise-client-urls=" + clientURL,
		"--listen-peer-urls=http://" + s.address(etcdPeerPort),
	}}
}

func (s *Sandbox) startAPIServer(ctx context.Context) error {
	audit, err := s.auditArgs()
	if err != nil {
		return err
	}
	egress, err := s.egressArgs()
	if err != nil {
		return err
	}
	err = s.spawn(s.kubernetesProgram(APIServer, append(slices.Concat(audit, egress),
		"--etcd-servers=http://"+s.address(etcdPort),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+s.port(apiServerPort),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file="+servingCertFile, "--tls-private-key-file="+servingKeyFile,
		"--token-auth-file="+tokensFile, "--authorization-mode=RBAC",
		"--service-account-issuer=https://sandbox.invalid",
		"--service-account-key-file="+signingKeyFile, "--service-account-signing-key-file="+signingKeyFile,
		"--kubelet-preferred-address-types=InternalIP", "--kubelet-certificate-authority="+servingCertFile,
		"--kubelet-client-certificate="+proxyCertFile, "--kubelet-client-key="+proxyKeyFile,
		// With these it vouches for its users to Kueue's visibility server.
		"--proxy-client-cert-file="+proxyCertFile, "--proxy-client-key-file="+proxyKeyFile, "--requestheader-client-ca-file="+proxyCertFile,
		"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group", "--requestheader-extra-headers-prefix=X-Remote-Extra-",
		// No client certificate is signed by it, but the visibility server logs errors if there is none.
		"--client-ca-file="+servingCertFile,
		// No node controller runs that would lift the not-ready taint.
		"--disable-admission-plugins=TaintNodesByCondition",
		// OpenShift has this on, and it asks more of the manager's role.
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
	)...))
	if err != nil {
		return err
	}
	api, err := s.discovery()
	if err != nil {
		return err
	}
	return s.await(ctx, APIServer, func(ctx context.Context) error { return api.Get().AbsPath("/readyz").Do(ctx).Error() })
}

// discovery returns a client for any path of the API server.
func (s *Sandbox) discovery() (rest.Interface, error) {
	config, err := s.RESTConfig()
	if err != nil {
		return nil, err
	}
	api, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	return api.RESTClient(), nil
}

// startControllerManager comes last, because the garbage collector looks for new kinds only every 30 seconds.
func (s *Sandbox) startControllerManager(ctx context.Context) error {
	controllers := strings.Join(kubernetesControllers, ",")
	if s.WithoutKueue {
		controllers += ",endpointslice,ttl-after-finished"
	} else if hasRay, err := s.frameworkEnabled(rayFrameworks...); err != nil {
		return err
	} else if hasRay {
		// A RayService is ready once its Service has endpoints.
		controllers += ",endpointslice"
	}
	if s.RealNode {
		// A real kubelet starts no Pod without the ConfigMap that this one makes.
		controllers += ",root-ca-certificate-publisher-controller"
	}
	if err := s.spawn(s.controlLoop(controllerManagerName, "--controllers="+controllers, "--root-ca-file="+servingCertFile)); err != nil {
		return err
	}
	c, err := s.Client()
	if err != nil {
		return err
	}
	return s.await(ctx, controllerManagerName, func(ctx context.Context) error {
		return c.Get(ctx, client.ObjectKey{Namespace: "default", Name: "default"}, &corev1.ServiceAccount{})
	})
}

func (s *Sandbox) controlLoop(name string, args ...string) program {
	return s.kubernetesProgram(name, append(args,
		"--kubeconfig="+s.Kubeconfig(), "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400",
	)...)
}
