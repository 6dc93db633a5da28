package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestVerdict(t *testing.T) {
	for name, tc := range map[string]struct{ first, second, stock, want outcome }{
		"passes at the second try":                {failed, passed, "", flaky},
		"stock fails too":                         {failed, failed, failed, shared},
		"only the patched tree fails":             {failed, failed, passed, failed},
		"stock lacks the test":                    {failed, failed, "", failed},
		"the second try never reaches it":         {failed, skipped, skipped, failed},
		"a panic hid it from the first try":       {"", failed, passed, failed},
		"another's failure skipped it at first":   {skipped, passed, "", passed},
		"the second try's focus skips what is ok": {passed, skipped, "", passed},
	} {
		t.Run(name, func(t *testing.T) {
			got := outcomes{"test": tc.first}
			got.retried(outcomes{"test": tc.second})
			got.compared(outcomes{"test": tc.stock})
			if got["test"] != tc.want {
				t.Errorf("got %q, want %q", got["test"], tc.want)
			}
		})
	}
}

func TestParse(t *testing.T) {
	got := parseGoTest("=== RUN   TestA\n--- FAIL: TestA (0.00s)\n    --- PASS: TestA/one (0.00s)\n    --- FAIL: TestA/two (0.00s)\n--- SKIP: TestB (0.00s)\n")
	if diff := cmp.Diff(outcomes{"TestA": failed, "TestA/one": passed, "TestA/two": failed, "TestB": skipped}, got); diff != "" {
		t.Error(diff)
	}
	got = parseGinkgo([]byte(`[{"SpecReports": [
		{"LeafNodeType": "BeforeSuite", "State": "passed"},
		{"LeafNodeType": "It", "State": "panicked", "LeafNodeText": "breaks", "LeafNodeLocation": {"FileName": "a/b_test.go", "LineNumber": 7}},
		{"LeafNodeType": "It", "State": "passed", "LeafNodeText": "works", "LeafNodeLocation": {"FileName": "a/b_test.go", "LineNumber": 9}},
		{"LeafNodeType": "AfterSuite", "State": "failed"}]}]`))
	if diff := cmp.Diff(outcomes{"b_test.go:7 breaks": failed, "b_test.go:9 works": passed, wholePackage: failed}, got); diff != "" {
		t.Error(diff)
	}
	if parseGinkgo(nil)[wholePackage] != failed {
		t.Error("a suite that wrote no report did not fail")
	}
}

func TestReport(t *testing.T) {
	got := report([]result{
		{testPackage{path: "pkg/a"}, outcomes{"TestA": passed, "TestB": shared}, gateOn},
		{testPackage{path: "pkg/b"}, outcomes{"TestA": passed}, gateOn},
	})
	for _, want := range []string{"unit on 2 0 0 1 0", "stock fails too, gate on: pkg/a: TestB"} {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("the report lacks %q:\n%s", want, got)
		}
	}
}
