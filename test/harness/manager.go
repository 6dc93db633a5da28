package harness

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
)

// Metrics returns the lines that the manager serves.
func Metrics(box *sandbox.Sandbox) ([]string, error) {
	config, err := box.RESTConfig()
	if err != nil {
		return nil, err
	}
	// The manager makes up the certificate of this port.
	config.TLSClientConfig = rest.TLSClientConfig{Insecure: true}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	response, err := httpClient.Get(box.KueueMetricsURL())
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return strings.Split(string(text), "\n"), err
}

// Metric adds up the series of a metric that have these labels.
func Metric(box *sandbox.Sandbox, name string, labels ...string) (total float64, err error) {
	lines, err := Metrics(box)
	for _, line := range lines {
		if strings.HasPrefix(line, name+"{") && !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			var value float64
			_, scanErr := fmt.Sscan(line[strings.LastIndex(line, " "):], &value)
			total, err = total+value, errors.Join(err, scanErr)
		}
	}
	return total, err
}

var forbiddenOrPanic = regexp.MustCompile(`.*(is forbidden: User|Observed a panic|panic:).*`)

// AlarmingLines returns those lines of the manager's log which show that it lacks a permission or panicked.
func AlarmingLines(log []byte) []string { return forbiddenOrPanic.FindAllString(string(log), -1) }
