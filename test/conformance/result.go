package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

type outcome string

const (
	passed  outcome = "passed"
	skipped outcome = "skipped"
	flaky   outcome = "passed at the second try"
	shared  outcome = "stock fails too"
	failed  outcome = "failed"
)

// outcomes has one entry for each test, subtest or spec.
type outcomes map[string]outcome

func (o outcomes) count(want outcome) (n int) {
	for _, got := range o {
		if got == want {
			n++
		}
	}
	return n
}

func (o outcomes) retried(second outcomes) {
	for name, now := range second {
		switch before := o[name]; {
		case before == failed && now == passed:
			o[name] = flaky
		case before == "" || before == skipped:
			o[name] = now
		}
	}
}

func (o outcomes) compared(stock outcomes) {
	for name := range o {
		if o[name] == failed && stock[name] == failed {
			o[name] = shared
		}
	}
}

type result struct {
	testPackage
	outcomes
	gate string
}

// report counts the tests of each suite, and names all that neither passed at once nor were skipped.
func report(results []result) string {
	columns := []outcome{passed, skipped, flaky, shared, failed}
	rows := map[string]map[outcome]int{}
	var notes []string
	for _, r := range results {
		row := r.suite() + "\t" + r.gate
		if rows[row] == nil {
			rows[row] = map[outcome]int{}
		}
		for name, outcome := range r.outcomes {
			rows[row][outcome]++
			if outcome != passed && outcome != skipped {
				notes = append(notes, fmt.Sprintf("%s, gate %s: %s: %s\n", outcome, r.gate, r.path, name))
			}
		}
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "SUITE\tGATE")
	for _, column := range columns {
		fmt.Fprint(table, "\t", strings.ToUpper(string(column)))
	}
	for _, row := range slices.Sorted(maps.Keys(rows)) {
		fmt.Fprint(table, "\n", row)
		for _, column := range columns {
			fmt.Fprint(table, "\t", rows[row][column])
		}
	}
	fmt.Fprintln(table)
	_ = table.Flush()
	slices.Sort(notes)
	return text.String() + strings.Join(notes, "")
}
