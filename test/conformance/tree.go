package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// tree is a version of Kueue's source that tests can be built from.
type tree struct {
	source string
	// project stands in for upstream's checkout, with the files that its Makefile would add.
	project string
	bin     string
	// modfile is empty for the patched tree.
	modfile string
}

// dependencyCRDs maps a folder under dep-crds to its module and the folder there.
var dependencyCRDs = map[string][2]string{
	"appwrapper-crds":          {"github.com/project-codeflare/appwrapper", "config/crd/bases"},
	"cluster-autoscaler":       {"k8s.io/autoscaler/cluster-autoscaler/apis", "config/crd"},
	"clusterprofile":           {"sigs.k8s.io/cluster-inventory-api", "config/crd/bases"},
	"jobset-operator":          {"sigs.k8s.io/jobset", "config/components/crd/bases"},
	"kf-trainer-crds":          {"github.com/kubeflow/trainer/v2", "manifests/base/crds"},
	"leaderworkerset-operator": {"sigs.k8s.io/lws", "config/crd/bases"},
	"mpi-operator":             {"github.com/kubeflow/mpi-operator", "manifests/base"},
	"ray-operator-crds":        {"github.com/ray-project/kuberay/ray-operator", "config/crd/bases"},
	"spark-operator-crds":      {"github.com/kubeflow/spark-operator/v2", "config/crd/bases"},
	"training-operator-crds":   {"github.com/kubeflow/training-operator", "manifests/base/crds"},
}

func patchedTree(ctx context.Context, work string) (*tree, error) {
	t := &tree{project: filepath.Join(work, "patched")}
	return t, t.prepare(ctx)
}

// stockTree builds with the same dependencies as the patched tree, so that only the patches differ.
func stockTree(ctx context.Context, work string) (*tree, error) {
	t := &tree{project: filepath.Join(work, "stock"), modfile: filepath.Join(work, "stock.mod")}
	goMod, modErr := output(ctx, "go", "mod", "edit", "-print", "-dropreplace="+module)
	sums, sumErr := output(ctx, "cat", "go.sum", "hack/tools/go.sum")
	err := errors.Join(modErr, sumErr,
		os.WriteFile(t.modfile, []byte(goMod), 0o600), os.WriteFile(filepath.Join(work, "stock.sum"), []byte(sums), 0o600))
	if err != nil {
		return nil, err
	}
	return t, t.prepare(ctx)
}

func (t *tree) prepare(ctx context.Context) (err error) {
	if t.bin, err = filepath.Abs("bin"); err != nil {
		return err
	}
	if t.source, err = t.moduleDir(ctx, module); err != nil {
		return err
	}
	for _, dir := range []string{"config", "hack"} {
		if err := os.CopyFS(filepath.Join(t.project, dir), os.DirFS(filepath.Join(t.source, dir))); err != nil {
			return err
		}
	}
	crds := filepath.Join(t.project, "config", "components", "crd")
	if err := os.Mkdir(filepath.Join(crds, "_output"), 0o700); err != nil {
		return err
	}
	if _, err := output(ctx, filepath.Join(t.bin, "kubectl"), "kustomize", crds, "-o", filepath.Join(crds, "_output", "crds.yaml")); err != nil {
		return err
	}
	for name, origin := range dependencyCRDs {
		dir, err := t.moduleDir(ctx, origin[0])
		if err != nil {
			return err
		}
		if err := os.CopyFS(filepath.Join(t.project, "dep-crds", name), os.DirFS(filepath.Join(dir, origin[1]))); err != nil {
			return err
		}
	}
	// Two operators define MPIJob, and the tests want the other one.
	return os.RemoveAll(filepath.Join(t.project, "dep-crds", "training-operator-crds", "kubeflow.org_mpijobs.yaml"))
}

func (t *tree) moduleDir(ctx context.Context, path string) (string, error) {
	if _, err := output(ctx, "go", "mod", "download", "-modfile="+t.modfile, path); err != nil {
		return "", err
	}
	dir, err := output(ctx, "go", "list", "-modfile="+t.modfile, "-m", "-f", "{{.Dir}}", path)
	return strings.TrimSpace(dir), err
}

// gateSwitch joins each package's tests through an overlay, so that one binary serves both settings and no upstream file changes.
const gateSwitch = `package %s_test

import (
	"os"

	"sigs.k8s.io/kueue/pkg/features"
	"k8s.io/apiserver/pkg/util/feature"
)

func init() {
	if os.Getenv(%q) == %q {
		if err := feature.DefaultMutableFeatureGate.Set(string(features.PartialPreemption) + "=true"); err != nil {
			panic(err)
		}
	}
}
`

func (t *tree) compile(ctx context.Context, p testPackage) (*testBinary, error) {
	stem := filepath.Join(t.project, strings.ReplaceAll(p.path, "/", "_"))
	binary := &testBinary{tree: t, testPackage: p, file: stem + ".test", log: stem + ".log"}
	args := []string{"test", "-c", "-vet=off", "-ldflags=-s -w", "-modfile=" + t.modfile, "-o", binary.file}
	if t.modfile == "" {
		overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{filepath.Join(t.source, p.path, "zz_gate_test.go"): stem + ".go"}})
		err = errors.Join(err,
			os.WriteFile(stem+".go", fmt.Appendf(nil, gateSwitch, p.name, gateVariable, gateOn), 0o600), os.WriteFile(stem+".json", overlay, 0o600))
		if err != nil {
			return nil, err
		}
		args = append(args, "-overlay", stem+".json")
	}
	_, err := output(ctx, "go", append(args, module+"/"+p.path)...)
	return binary, err
}

func output(ctx context.Context, name string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(stdout), nil
}
