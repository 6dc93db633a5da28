// Package fork tests hack/fork.sh on a copy of the repository.
package fork

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type checkout struct {
	*testing.T
	dir string
}

const tree = "third_party/kueue"

func newCheckout(t *testing.T) checkout {
	t.Helper()
	c := checkout{T: t, dir: filepath.Join(t.TempDir(), "a folder")}
	for _, folder := range []string{"hack", "patches"} {
		if err := os.CopyFS(filepath.Join(c.dir, folder), os.DirFS(filepath.Join("..", "..", folder))); err != nil {
			t.Fatal(err)
		}
	}
	// These settings would change the bytes of a patch if the script let them.
	c.write("gitconfig", "[user]\nname = Test\nemail = test@invalid\n[diff]\nnoprefix = true\ncontext = 9\n[format]\nsignoff = true\n")
	c.must("hack/fork.sh", "apply")
	return c
}

func (c checkout) run(args ...string) (string, error) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = c.dir, append(os.Environ(), "GIT_CONFIG_GLOBAL="+filepath.Join(c.dir, "gitconfig"))
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (c checkout) must(args ...string) {
	c.Helper()
	if output, err := c.run(args...); err != nil {
		c.Fatalf("%q: %v\n%s", args, err, output)
	}
}

func (c checkout) refuses(command, want string) {
	c.Helper()
	if output, err := c.run("hack/fork.sh", command); err == nil || !strings.Contains(output, want) {
		c.Fatalf("%s returned %v, want a refusal with %q:\n%s", command, err, want, output)
	}
}

func (c checkout) read(name string) string {
	c.Helper()
	data, err := os.ReadFile(filepath.Join(c.dir, name))
	if err != nil {
		c.Fatal(err)
	}
	return string(data)
}

func (c checkout) write(name, content string) {
	c.Helper()
	if err := os.WriteFile(filepath.Join(c.dir, name), []byte(content), 0o644); err != nil {
		c.Fatal(err)
	}
}

func (c checkout) patches() map[string]string {
	c.Helper()
	files := map[string]string{"series": c.read("patches/series")}
	for name := range strings.FieldsSeq(files["series"]) {
		files[name] = c.read("patches/" + name)
	}
	return files
}

func (c checkout) commit(subject string) {
	c.Helper()
	c.must("git", "-C", tree, "add", "-A")
	c.must("git", "-C", tree, "commit", "-m", subject)
}

func (c checkout) expectRoundTrip() {
	c.Helper()
	before := c.patches()
	c.must("rm", "-rf", "third_party")
	c.must("hack/fork.sh", "apply")
	c.must("hack/fork.sh", "verify")
	c.must("hack/fork.sh", "extract")
	if diff := cmp.Diff(before, c.patches()); diff != "" {
		c.Fatalf("the round trip changed the patches:\n%s", diff)
	}
}

func TestRoundTrip(t *testing.T) {
	c := newCheckout(t)
	c.expectRoundTrip()

	c.write(tree+"/new.txt", "trailing space \r\n")
	c.commit("carry: [draft] Add a file")
	c.refuses("verify", "make extract")
	c.must("hack/fork.sh", "extract")
	if !strings.HasSuffix(c.read("patches/series"), "\ncarry-draft-add-a-file.patch\n") {
		t.Fatalf("the series lacks the new patch:\n%s", c.read("patches/series"))
	}
	c.expectRoundTrip()
}

func TestWorkIsNeverDiscarded(t *testing.T) {
	c := newCheckout(t)
	series := c.read("patches/series")
	shorter := series[:strings.LastIndex(strings.TrimSpace(series), "\n")+1]

	c.write(tree+"/README.md", "edited")
	c.write(tree+"/untracked.go", "new")
	c.must("hack/fork.sh", "apply")
	c.refuses("extract", "uncommitted")
	c.refuses("verify", "uncommitted")
	c.write("patches/series", shorter)
	c.refuses("apply", "uncommitted")
	c.commit("carry: Work")
	c.refuses("apply", "never extracted")
	if got := c.read(tree+"/README.md") + c.read(tree+"/untracked.go"); got != "editednew" {
		t.Fatalf("the work is gone: %q", got)
	}

	c.must("git", "-C", tree, "reset", "--hard", "refs/fork/synced")
	c.must("hack/fork.sh", "apply")
	c.refuses("verify", "Only in patches")
	c.write("patches/series", series+"missing.patch\n")
	c.refuses("apply", "missing.patch")
}

func TestAMendedPatchIsFollowedByTheRest(t *testing.T) {
	c := newCheckout(t)
	for _, name := range []string{"first", "second", "third"} {
		c.write(tree+"/"+name, name+"\n")
		c.commit("carry: Add " + name)
	}
	c.must("hack/fork.sh", "extract")
	const second = "patches/carry-add-second.patch"
	c.write(second, strings.ReplaceAll(c.read(second), "/second", "/first"))
	c.refuses("apply", "Add second")
	c.refuses("extract", "in progress")

	c.write(tree+"/first", "mended\n")
	c.must("git", "-C", tree, "add", "first")
	c.must("git", "-C", tree, "am", "--continue")
	c.must("hack/fork.sh", "extract")
	c.expectRoundTrip()
	if got := c.read(tree+"/first") + c.read(tree+"/third"); got != "mended\nthird\n" {
		t.Fatalf("the tree has %q", got)
	}
}
