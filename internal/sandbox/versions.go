package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// The versions that "make bin" builds. An API server can emulate the three releases before its own.
var (
	newestKubernetes = version.MajorMinor(1, 36)
	oldestKubernetes = newestKubernetes.SubtractMinor(3)
	newestTekton     = version.MajorMinor(1, 16)
)

// chooseVersions puts the two options into the forms that the rest of the package expects. They are empty for the newest.
func (s *Sandbox) chooseVersions() (err error) {
	if s.Kubernetes, err = parseKubernetes(s.Kubernetes); err != nil {
		return err
	}
	if s.Tekton, err = parseTekton(s.Tekton); err != nil || s.Tekton == "" {
		return err
	}
	if _, err := os.Stat(s.tektonManifests()); err != nil {
		return fmt.Errorf("--tekton %s has not been built; run \"make tekton TEKTON=%[1]s\", which takes several minutes", s.Tekton)
	}
	return nil
}

func parseKubernetes(text string) (string, error) {
	if text = strings.TrimSpace(text); text == "" {
		return "", nil
	}
	if _, err := os.Stat(filepath.Join(text, "kube-apiserver")); err == nil {
		return filepath.Abs(text)
	}
	parsed, err := version.ParseMajorMinor(strings.ToLower(text))
	if err != nil || parsed.LessThan(oldestKubernetes) || parsed.GreaterThan(newestKubernetes) {
		return "", fmt.Errorf("--kubernetes %q: give a version from %s to %s, or a folder that has kube-apiserver, kube-controller-manager and kube-scheduler", text, oldestKubernetes, newestKubernetes)
	}
	if parsed.EqualTo(newestKubernetes) {
		return "", nil
	}
	return parsed.String(), nil
}

func parseTekton(text string) (string, error) {
	if strings.TrimSpace(text) == "" {
		return "", nil
	}
	parsed, err := version.ParseGeneric(strings.ToLower(text))
	if err != nil {
		return "", fmt.Errorf("--tekton %q: give a version such as v1.9", text)
	}
	if parsed.EqualTo(newestTekton) {
		return "", nil
	}
	return fmt.Sprintf("v%d.%d.%d", parsed.Major(), parsed.Minor(), parsed.Patch()), nil
}

// kubernetesProgram is the real program of an older release if the sandbox was given a folder, and otherwise emulates that release.
func (s *Sandbox) kubernetesProgram(name string, args ...string) program {
	path := s.binary("kube-" + name)
	if filepath.IsAbs(s.Kubernetes) {
		path = filepath.Join(s.Kubernetes, "kube-"+name)
	} else if s.Kubernetes != "" {
		args = append(args, "--emulated-version="+s.Kubernetes)
	}
	return program{name: name, path: path, args: args}
}

// tektonBinary and tektonManifests are below bin/tekton for an older Tekton.
func (s *Sandbox) tektonBinary(name string) string {
	if s.Tekton == "" {
		return s.binary(name)
	}
	return filepath.Join(s.Bin, Tekton, s.Tekton, name)
}

func (s *Sandbox) tektonManifests() string {
	if s.Tekton == "" {
		return s.share(Tekton)
	}
	return s.tektonBinary("config")
}
