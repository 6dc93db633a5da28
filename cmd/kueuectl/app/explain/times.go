package explain

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
)

// This file says when a run is expected to start and to end.

// expectation returns nil for a run that has ended, or whose queue's forecast could not be read.
func (f *facts) expectation(waits []diagnosis.Finding) *tekton.Expectation {
	if f.expected == nil || f.run.IsDone() {
		return nil
	}
	expected := tekton.Expectation{End: f.expected.End, Unknown: f.expected.Unknown}
	if !plan.Admitted(f.workload) {
		expected.Start = f.expected.Start
	}
	// The forecast knows only of waits for quota.
	if hints.IsHeld(f.workload) || slices.ContainsFunc(waits, func(wait diagnosis.Finding) bool { return !wait.Kind.IsForQuota() && wait.Kind != diagnosis.Draining }) {
		return &tekton.Expectation{Unknown: tekton.NotInLine}
	} else if expected.End == nil && expected.Unknown == "" {
		return nil
	}
	return &expected
}

var unknownBecause = map[tekton.Unknown]string{
	tekton.NoHistory:     "there is no history yet of this pipeline, or of most of those that it waits for",
	tekton.OtherWork:     "it waits for work whose end Kueue cannot tell, such as a Job",
	tekton.NotInLine:     "it waits for something other than quota",
	tekton.DelegatedTask: "it has a custom task or a child pipeline, whose duration Kueue does not learn",
	tekton.FarBack:       "it is too far back in line",
}

func until(at *metav1.Time, now time.Time) string { return runclient.Duration(max(0, at.Sub(now))) }

// expectedLines returns the sentences for the start and the end. Either may be empty.
func (e *Explanation) expectedLines(now time.Time) (start, end string) {
	if e.Expected == nil {
		return "", ""
	}
	line := func(at *metav1.Time) string {
		if at == nil {
			return "not known, because " + unknownBecause[e.Expected.Unknown]
		}
		return "in about " + until(at, now) + ", at " + at.Local().Format("15:04 MST")
	}
	if e.Expected.Start != nil || e.State == stateQueued {
		start = line(e.Expected.Start)
	}
	if e.Expected.Start != nil || e.State != stateQueued {
		end = line(e.Expected.End)
	}
	return start, end
}

// expectedCells is expectedLines for a table.
func (e *Explanation) expectedCells(now time.Time) (start, end string) {
	cell := func(at *metav1.Time, applies bool) string {
		switch {
		case at != nil:
			return until(at, now)
		case !applies:
			return none
		case e.Expected.Unknown == tekton.NoHistory:
			return "<no-history>"
		}
		return "<unknown>"
	}
	if e.Expected == nil {
		return none, none
	}
	return cell(e.Expected.Start, e.State == stateQueued), cell(e.Expected.End, true)
}
