package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	containerLogFile = "container.log"
	logsConfigFile   = "logs.yaml"
	logInterval      = 5 * time.Second
)

// writeLogsConfig has KWOK serve one file as the log of every container.
func (s *Sandbox) writeLogsConfig() error {
	const config = "{apiVersion: kwok.x-k8s.io/v1alpha1, kind: ClusterLogs, metadata: {name: all}, spec: {logs: [{logsFile: %q, follow: true}]}}"
	return os.WriteFile(s.state(logsConfigFile), fmt.Appendf(nil, config, s.state(containerLogFile)), 0o600)
}

// AppendLog adds lines to the log of every container.
func (s *Sandbox) AppendLog(lines ...string) error {
	var text strings.Builder
	for _, line := range lines {
		fmt.Fprintf(&text, "%s stdout F %s\n", time.Now().UTC().Format(time.RFC3339Nano), line)
	}
	file, err := os.OpenFile(s.state(containerLogFile), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text.String())
	return errors.Join(err, file.Close())
}

// tickLog gives whoever follows a log something to see.
func (s *Sandbox) tickLog(context.Context) {
	// It fails only once the folder is gone, and then the agent ends.
	_ = s.AppendLog(fmt.Sprintf("simulated output in %s at %s", filepath.Base(s.Dir), time.Now().Format(time.TimeOnly)))
}
