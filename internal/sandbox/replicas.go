package sandbox

import (
	"encoding/json"
	"os"

	"k8s.io/client-go/tools/clientcmd"
)

// Standby is a second replica of the manager. The API server calls only the first for webhooks.
const Standby = "kueue-standby"

const standbyConfigFile = "standby-config.json"

// SpawnStandby starts that replica and does not wait for it. The Configuration must turn leader election on.
func (s *Sandbox) SpawnStandby() error {
	if err := s.writeKueueConfig(); err != nil {
		return err
	}
	config, err := s.kueueConfig()
	if err != nil {
		return err
	}
	config.Webhook.Port, config.VisibilityServer.BindPort = new(s.BasePort+standbyWebhookPort), new(int32(s.BasePort+standbyVisibilityPort))
	config.Health.HealthProbeBindAddress, config.Metrics.BindAddress, config.PprofBindAddress = "0", "0", ""
	data, err := json.Marshal(config)
	if err == nil {
		err = os.WriteFile(s.state(standbyConfigFile), data, 0o600)
	}
	if err != nil {
		return err
	}
	return s.spawn(s.manager(Standby, standbyConfigFile))
}

// RouteKueue has the manager reach the API server through a proxy, from its next start.
func (s *Sandbox) RouteKueue(url string, ca []byte) error {
	config, err := clientcmd.LoadFromFile(s.state(kueueKubeconfigFile))
	if err != nil {
		return err
	}
	config.Clusters[s.Context].Server, config.Clusters[s.Context].CertificateAuthorityData = url, ca
	return clientcmd.WriteToFile(*config, s.state(kueueKubeconfigFile))
}
