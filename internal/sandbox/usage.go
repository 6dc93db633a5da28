package sandbox

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"
)

const (
	auditPolicyFile = "audit-policy.yaml"
	auditLogFile    = "audit.log"
	auditPolicy     = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
# Reviews store nothing. The visibility server makes them when the API server polls it.
- level: None
  resources: [{group: authorization.k8s.io}, {group: authentication.k8s.io}]
- level: Metadata
  userGroups: ["system:serviceaccounts:` + kueueNamespace + `"]
  verbs: [create, update, patch, delete]
`
)

func (s *Sandbox) auditArgs() ([]string, error) {
	if !s.CountWrites {
		return nil, nil
	}
	args := []string{"--audit-policy-file=" + auditPolicyFile, "--audit-log-path=" + auditLogFile}
	return args, os.WriteFile(s.state(auditPolicyFile), []byte(auditPolicy), 0o600)
}

// KueueWrites is AllKueueWrites without events.
func (s *Sandbox) KueueWrites() (map[string]float64, error) {
	writes, err := s.AllKueueWrites()
	maps.DeleteFunc(writes, func(kind string, _ float64) bool { return strings.Contains(kind, " events/") })
	return writes, err
}

// AllKueueWrites returns how often the manager has tried each kind of write. It needs Options.CountWrites.
func (s *Sandbox) AllKueueWrites() (map[string]float64, error) {
	log, err := os.ReadFile(s.state(auditLogFile))
	writes := map[string]float64{}
	for line := range strings.Lines(string(log)) {
		var event struct {
			Verb           string
			ObjectRef      struct{ Resource, Subresource, Name string }
			ResponseStatus struct{ Code int }
		}
		// The last line may be incomplete.
		if json.Unmarshal([]byte(line), &event) == nil {
			if event.ObjectRef.Resource == "workloads" && strings.Contains(event.ObjectRef.Name, "-top-up-") {
				event.ObjectRef.Resource = "top-ups"
			}
			writes[fmt.Sprintf("%s %s/%s %d", event.Verb, event.ObjectRef.Resource, event.ObjectRef.Subresource, event.ResponseStatus.Code)]++
		}
	}
	return writes, err
}

// CPUSeconds returns the CPU time that each program has used. It works on Linux.
func (s *Sandbox) CPUSeconds() (map[string]float64, error) {
	const tick = 10 * time.Millisecond
	seconds := map[string]float64{}
	for _, name := range s.started() {
		if !s.alive(name) {
			continue
		}
		stat, err := s.readProc(name, "stat")
		if err != nil {
			return nil, err
		}
		var user, system float64
		if _, err := fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system); err != nil {
			return nil, err
		}
		seconds[name] = (user + system) * tick.Seconds()
	}
	return seconds, nil
}

// PeakMiB returns the most memory that a program has had resident since it started. It works on Linux.
func (s *Sandbox) PeakMiB(name string) (float64, error) {
	status, err := s.readProc(name, "status")
	if err != nil {
		return 0, err
	}
	var kib float64
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &kib)
	return kib / 1024, err
}

func (s *Sandbox) readProc(name, file string) ([]byte, error) {
	p, err := s.process(name)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	pid, err := p.pid()
	if err != nil {
		return nil, err
	}
	return os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
}
