// Package harness gives tests and benchmarks a sandbox that ends with them.
package harness

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

// NoFixtures is what a test says when it skips for want of the public pipelines.
const NoFixtures = "skipped: PIPELINE_FIXTURES does not name the folder of public pipelines"

// Root returns the repository's folder.
func Root() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "patches", "series")); err == nil {
			break
		}
	}
	return dir
}

// Up starts a sandbox in dir with the given Configuration, which may be empty.
// The sandbox goes down with this process, however that ends.
func Up(ctx context.Context, dir, config string, withoutTekton bool) (*sandbox.Sandbox, error) {
	return UpWith(ctx, sandbox.Options{Dir: dir, WithoutTekton: withoutTekton}, config)
}

// UpWith is Up with further options.
func UpWith(ctx context.Context, options sandbox.Options, config string) (*sandbox.Sandbox, error) {
	log.SetLogger(logr.Discard())
	options.Bin, options.Config = filepath.Join(Root(), "bin"), filepath.Join(options.Dir, "config.yaml")
	options.Owner, options.SparesCPU = os.Getpid(), true
	if err := os.WriteFile(options.Config, []byte(config), 0o600); err != nil {
		return nil, err
	}
	return sandbox.Up(ctx, options)
}

// Fixture is one public pipeline.
type Fixture struct {
	Definitions []*unstructured.Unstructured
	Run         *unstructured.Unstructured
	// Tasks and Peak were measured without a queue. Peak is the most that the Pods could ask for at once.
	Tasks map[string]struct {
		Pods     int
		Requests corev1.ResourceList
		After    []string
		Finally  bool
	}
	Peak corev1.ResourceList
}

// FixtureNames returns the names of the public pipelines, or nothing if PIPELINE_FIXTURES is not set.
func FixtureNames() ([]string, error) {
	root := os.Getenv("PIPELINE_FIXTURES")
	if root == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(root)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// ReadFixture reads a public pipeline.
func ReadFixture(name string) (*Fixture, error) {
	dir := filepath.Join(os.Getenv("PIPELINE_FIXTURES"), name)
	definitions, err := manifest.Read(filepath.Join(dir, "definitions.yaml"))
	if err != nil {
		return nil, err
	}
	runs, err := manifest.Read(filepath.Join(dir, "run.yaml"))
	if err != nil {
		return nil, err
	}
	if len(runs) != 1 {
		return nil, errors.New(dir + "/run.yaml must hold one PipelineRun")
	}
	expected, err := os.ReadFile(filepath.Join(dir, "expected.json"))
	if err != nil {
		return nil, err
	}
	fixture := &Fixture{Definitions: definitions, Run: runs[0]}
	return fixture, json.Unmarshal(expected, fixture)
}
