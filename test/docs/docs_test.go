// Package docs checks that the site keeps up with the code. "make site" checks its links.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
)

var repository = os.DirFS("../..")

// files returns the content of each file below root whose path matches.
func files(t *testing.T, root, pattern string) map[string]string {
	t.Helper()
	found := map[string]string{}
	matches := regexp.MustCompile(pattern).MatchString
	err := fs.WalkDir(repository, root, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !matches(name) {
			return err
		}
		data, err := fs.ReadFile(repository, name)
		found[name] = string(data)
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found nothing like %s in %s: %v", pattern, root, err)
	}
	return found
}

func text(t *testing.T, root, pattern string) string {
	t.Helper()
	var all strings.Builder
	for _, content := range files(t, root, pattern) {
		all.WriteString(content)
	}
	return all.String()
}

func TestReferenceIsWhole(t *testing.T) {
	reference := text(t, "site/content/en/docs/reference", `(tekton_fields|chart_values)\.md`)
	for kind, tc := range map[string]struct{ source, name string }{
		"labels and annotations": {text(t, "apis", `\.go$`), `= "((?:kueue|tekton)\.[a-z0-9.-]+/[a-z-]+)"`},
		"fields":                 {text(t, "patches", `/carry-`), "(?m)^\\+.*`json:\"(\\w+)"},
		"metrics":                {text(t, "pkg", `metrics/\w+\.go$`), `(?:counter|histogram|gauge|total)\("(\w+)"`},
		"values":                 {text(t, "charts", `values\.yaml$`), `(?m)^  (\w+):`},
	} {
		names := regexp.MustCompile(tc.name).FindAllStringSubmatch(tc.source, -1)
		if len(names) == 0 {
			t.Errorf("found no %s", kind)
		}
		for _, name := range names {
			if !regexp.MustCompile("[`._]" + regexp.QuoteMeta(name[1]) + "[`.<]").MatchString(reference) {
				t.Errorf("the reference of %s lacks %s", kind, name[1])
			}
		}
	}
}

func TestEveryExampleIsShownAndTested(t *testing.T) {
	pages, tests := text(t, "site/content", `\.md$`), text(t, "test", `^test/(e2e|integration)/.*\.go$`)
	for file := range files(t, "site/static/examples", ".") {
		name := strings.TrimSuffix(file, "/kustomization.yaml")
		if !strings.Contains(pages, path.Base(name)) {
			t.Errorf("no page shows %s", file)
		}
		if !strings.Contains(tests, path.Base(name)+`"`) {
			t.Errorf("no test applies %s", file)
		}
	}
}

// Objects are in files of their own, so YAML within a page is always a part of the Configuration.
func TestSnippetsAreConfigurations(t *testing.T) {
	snippet := regexp.MustCompile("(?s)```yaml\n(.*?)```")
	for name, page := range files(t, "site/content", `\.md$`) {
		for _, match := range snippet.FindAllStringSubmatch(page, -1) {
			if err := yaml.UnmarshalStrict([]byte(match[1]), &configapi.Configuration{}); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
