package main

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

const module = "sigs.k8s.io/kueue"

// integrationSuites chooses among upstream's. The others are for frameworks and features that no patch touches.
var integrationSuites = regexp.MustCompile(
	`^test/integration/(singlecluster/(scheduler|tas|webhook|conversion|controller/(core|jobs/(job|pod|jobset|raycluster|rayjob)))|multikueue)(/|$)`)

type testPackage struct {
	// path is relative to Kueue's module.
	path string
	name string
}

func (p testPackage) isIntegration() bool { return strings.HasPrefix(p.path, "test/") }

// runsAlone is true of the suites that start three clusters at once. They hang if one is too slow.
func (p testPackage) runsAlone() bool {
	return strings.HasPrefix(p.path, "test/integration/multikueue")
}

// suite names the row in which the package is counted.
func (p testPackage) suite() string {
	if !p.isIntegration() {
		return "unit"
	}
	return strings.TrimPrefix(strings.TrimPrefix(p.path, "test/integration/"), "singlecluster/")
}

// listPackages returns the packages of upstream's "make test", and the chosen integration suites.
func listPackages(ctx context.Context) ([]testPackage, error) {
	const format = "{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.Name}}{{end}}"
	list, err := output(ctx, "go", "list", "-e", "-find", "-f", format, module+"/...")
	var units, suites []testPackage
	for line := range strings.Lines(list) {
		path, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		p := testPackage{path: strings.TrimPrefix(path, module+"/"), name: name}
		switch {
		case integrationSuites.MatchString(p.path):
			suites = append(suites, p)
		case !strings.Contains(path, "/test/") && !strings.HasPrefix(p.path, "fork/"):
			units = append(units, p)
		}
	}
	// The suites mostly wait, so the units compile beside them.
	return slices.Concat(suites, units), err
}
