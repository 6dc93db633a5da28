package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/onsi/ginkgo/v2/types"
)

const (
	gateVariable = "CONFORMANCE_GATE"
	gateOff      = "off"
	gateOn       = "on"

	// wholePackage is the name under which a failure outside any test is counted.
	wholePackage = "(outside any test)"
)

type testBinary struct {
	*tree
	testPackage
	file string
	log  string
}

// run runs the package's tests. Given an earlier try, a Ginkgo suite runs only what did not pass then.
func (b *testBinary) run(ctx context.Context, gate string, earlier outcomes) outcomes {
	reportFile := b.file + ".json"
	defer os.Remove(reportFile)
	args := []string{"-test.v", "-test.timeout=20m"}
	if b.isIntegration() {
		// A suite whose clusters fail to start can hang, and its second try must come in time.
		args = append([]string{"-ginkgo.no-color", "-ginkgo.timeout=20m", "-ginkgo.json-report=" + reportFile}, focusArgs(earlier)...)
	}
	cmd := exec.CommandContext(ctx, b.file, args...)
	cmd.Dir = filepath.Join(b.source, b.path)
	// Ginkgo stops its API servers when it is interrupted, and not when it is killed.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Env = append(os.Environ(), gateVariable+"="+gate, "PROJECT_DIR="+b.project+"/", "ARTIFACTS="+b.project,
		"KUBEBUILDER_ASSETS="+b.bin, "KUBEBUILDER_CONTROLPLANE_START_TIMEOUT=2m")
	if b.isIntegration() {
		// An API server has ten seconds to serve its CRDs, which no setting changes, and spends much of them collecting garbage.
		cmd.Env = append(cmd.Env, "GOGC=800", "GOMEMLIMIT=1500MiB")
	}
	text, err := cmd.CombinedOutput()

	found := parseGoTest(string(text))
	if b.isIntegration() {
		// With no report, the exit code tells.
		report, _ := os.ReadFile(reportFile)
		found = parseGinkgo(report)
	}
	if err != nil && found.count(failed) == 0 {
		found[wholePackage] = failed
	}
	if err == nil && earlier[wholePackage] == failed {
		found[wholePackage] = passed
	}
	if err != nil {
		earlierText, _ := os.ReadFile(b.log)
		if err := os.WriteFile(b.log, fmt.Appendf(earlierText, "==== gate %s: %v\n%s", gate, err, text), 0o600); err != nil {
			log.Print(err)
		}
	}
	return found
}

// focusArgs also chooses the skipped specs, because a failure skips the rest of an ordered container.
func focusArgs(earlier outcomes) []string {
	if earlier[wholePackage] == failed {
		return nil
	}
	var args []string
	for name, outcome := range earlier {
		if outcome == failed || outcome == skipped {
			args = append(args, "-ginkgo.focus-file=/"+strings.Fields(name)[0])
		}
	}
	return args
}

var goTestResult = regexp.MustCompile(`(?m)^ *--- (PASS|FAIL|SKIP): (\S+)`)

func parseGoTest(text string) outcomes {
	found := outcomes{}
	for _, match := range goTestResult.FindAllStringSubmatch(text, -1) {
		found[match[2]] = map[string]outcome{"PASS": passed, "FAIL": failed, "SKIP": skipped}[match[1]]
	}
	return found
}

// parseGinkgo names a spec "file:line text".
func parseGinkgo(data []byte) outcomes {
	var reports []types.Report
	if json.Unmarshal(data, &reports) != nil || len(reports) == 0 {
		return outcomes{wholePackage: failed}
	}
	found := outcomes{}
	for _, spec := range reports[0].SpecReports {
		name := fmt.Sprintf("%s:%d %s", filepath.Base(spec.FileName()), spec.LineNumber(), spec.FullText())
		switch {
		case spec.LeafNodeType != types.NodeTypeIt && spec.Failed():
			found[wholePackage] = failed
		case spec.LeafNodeType != types.NodeTypeIt || found[name] == failed:
		case spec.Failed():
			found[name] = failed
		case spec.State == types.SpecStatePassed:
			found[name] = passed
		default:
			found[name] = skipped
		}
	}
	return found
}
