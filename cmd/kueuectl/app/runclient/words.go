package runclient

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/printers"
)

// PipelineName returns what people call the pipeline of a run, or the Task of a TaskRun. Tekton labels an inlined one with the run's own name.
func PipelineName(run metav1.Object) string {
	const pac = "pipelinesascode.tekton.dev/"
	labels := run.GetLabels()
	if file := labels[pac+"original-prname"]; file != "" {
		return strings.TrimPrefix(labels[pac+"repository"]+"/"+file, "/")
	}
	if name := cmp.Or(labels[pipeline.PipelineLabelKey], labels[pipeline.TaskLabelKey]); name != "" && name != run.GetName() {
		return name
	}
	return cmp.Or(strings.TrimRight(run.GetGenerateName(), "-."), "<inline>")
}

// Duration keeps the two largest units, as in 45s, 3m20s or 2h5m.
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = d.Round(time.Second); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%ds", d/time.Minute, d%time.Minute/time.Second)
	case d < 2*day:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
}

// PrintTable takes the first row for the header.
func PrintTable(out io.Writer, rows [][]string) error {
	w := printers.GetNewTabWriter(out)
	for i, row := range rows {
		line := printers.EscapeTerminal(strings.Join(row, "\t"))
		if i == 0 {
			line = strings.ToUpper(line)
		}
		fmt.Fprintln(w, line)
	}
	return w.Flush()
}
