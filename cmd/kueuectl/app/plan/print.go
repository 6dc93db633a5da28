package plan

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/printers"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
)

var formats = map[string]func(io.Writer, []*report) error{
	"":        printTables,
	"mermaid": printGraph,
	"json": func(out io.Writer, reports []*report) error {
		return (&printers.JSONPrinter{}).PrintObj(workloads(reports), out)
	},
	"yaml": func(out io.Writer, reports []*report) error {
		return (&printers.YAMLPrinter{}).PrintObj(workloads(reports), out)
	},
}

// workloads returns one Workload, or a List of several, as kubectl does.
func workloads(reports []*report) runtime.Object {
	list := &corev1.List{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
	for _, r := range reports {
		r.workload.SetGroupVersionKind(kueue.SchemeGroupVersion.WithKind("Workload"))
		list.Items = append(list.Items, runtime.RawExtension{Object: r.workload})
	}
	if len(reports) == 1 {
		return reports[0].workload
	}
	return list
}

func printTables(out io.Writer, reports []*report) error {
	w := printers.GetNewTabWriter(out)
	line := func(format string, args ...any) {
		fmt.Fprintln(w, printers.EscapeTerminal(fmt.Sprintf(format, args...)))
	}
	for i, r := range reports {
		if i > 0 {
			line("")
		}
		line("%s\n\nTASK\tPODS\tREQUESTS PER POD\tNOTE", r.title)
		for _, t := range r.tasks {
			line("%s\t%d\t%s\t%s", t.Name, t.pods, runclient.Resources(t.requests), t.note())
		}
		line("")
		// The writer remembers the widths of its columns.
		if err := w.Flush(); err != nil {
			return err
		}
		w.SetRememberedWidths(nil)
		line("Sum:\t%s\nPeak:\t%s\nLargest Pod:\t%s", runclient.Resources(r.sum), runclient.Resources(r.peak), r.largest())
		line("Largest step:\t%s", r.saving())
		line("Request nothing:\t%s\nThe run itself:\t%s", r.requestNothing(), runclient.Resources(r.own))
		if r.settingsFrom != nil {
			line("Settings from:\t%s", strings.Join(r.settingsFrom, ", "))
		}
		line("Needed to start:\t%s (%s)\nFits its queue:\t%s", runclient.Resources(r.admission), r.workload.Annotations[tekton.ReservationAnnotation], r.verdict())
		for _, obstacle := range r.obstacles {
			line("  %s", obstacle)
		}
	}
	return w.Flush()
}

func (t *taskReport) note() string {
	var notes []string
	if t.Finally {
		notes = append(notes, "finally")
	}
	switch {
	case t.Spec == nil:
		notes = append(notes, "has no Pod of this run")
	case t.skipped:
		notes = append(notes, "skipped with these params")
	case t.unknown:
		notes = append(notes, fmt.Sprintf("its size is not known yet; counted as %d", t.atOnce))
	case t.atOnce < t.pods:
		notes = append(notes, fmt.Sprintf("%d at a time", t.atOnce))
	}
	if len(t.charged) > 0 {
		notes = append(notes, "charged "+runclient.Resources(t.charged)+" by default")
	}
	if t.untrimmed != "" {
		notes = append(notes, "cannot be trimmed to its largest step: "+t.untrimmed)
	}
	return strings.Join(notes, ", ")
}

// largest goes by CPU and then memory, as the reservation LargestTask does.
func (r *report) largest() string {
	running := slices.DeleteFunc(slices.Clone(r.tasks), func(t taskReport) bool { return t.pods == 0 || len(t.cost()) == 0 })
	if len(running) == 0 {
		return "<none>"
	}
	t := slices.MaxFunc(running, func(a, b taskReport) int {
		return cmp.Or(new(a.cost()).Cpu().Cmp(*new(b.cost()).Cpu()), new(a.cost()).Memory().Cmp(*new(b.cost()).Memory()))
	})
	return fmt.Sprintf("%s (%s)", runclient.Resources(t.cost()), t.Name)
}

// saving says what the annotation step-requests does to the peak, or would do.
func (r *report) saving() string {
	switch {
	case equality.Semantic.DeepEqual(r.stepSum, r.stepLargest):
		return "asking only for it would not lower the peak"
	case r.trimmed:
		return "asking only for it lowers the peak from " + runclient.Resources(r.stepSum)
	}
	return fmt.Sprintf("asking only for it would lower the peak to %s; set %s: %s", runclient.Resources(r.stepLargest), tekton.StepRequestsAnnotation, tekton.LargestStep)
}

func (r *report) requestNothing() string {
	var names []string
	for _, t := range r.tasks {
		if t.Spec != nil && len(t.requests) == 0 {
			names = append(names, t.Name)
		}
	}
	return cmp.Or(strings.Join(names, ", "), "<none>")
}

func (r *report) verdict() string {
	switch {
	case r.queue == nil:
		return "not checked; that takes a cluster, and a queue label or --localqueue"
	case len(r.obstacles) == 0:
		return fmt.Sprintf("yes, it can fit LocalQueue %s (ClusterQueue %s)", r.queue.Local.Name, r.queue.Cluster.Name)
	case slices.ContainsFunc(r.obstacles, func(found diagnosis.Finding) bool {
		return found.Kind == diagnosis.TooLarge || found.Kind == diagnosis.NotCovered
	}):
		return "no, never"
	}
	return "not as it is now"
}

func printGraph(out io.Writer, reports []*report) error {
	var text strings.Builder
	text.WriteString("flowchart TD\n")
	for i, r := range reports {
		// Some names, such as "end", are Mermaid's own words.
		id := func(task string) string {
			return fmt.Sprintf("r%dt%d", i, slices.IndexFunc(r.tasks, func(t taskReport) bool { return t.Name == task }))
		}
		fmt.Fprintf(&text, "  subgraph r%d[\"%s\"]\n", i, plainText(r.title))
		for _, t := range r.tasks {
			fmt.Fprintf(&text, "    %s[\"%s<br/>%d x %s\"]\n", id(t.Name), t.Name, t.pods, plainText(runclient.Resources(t.requests)))
		}
		for _, t := range r.tasks {
			for _, earlier := range r.tasks {
				if slices.Contains(t.Deps(), earlier.Name) {
					fmt.Fprintf(&text, "    %s --> %s\n", id(earlier.Name), id(t.Name))
				} else if t.Finally && r.isLast(earlier) {
					fmt.Fprintf(&text, "    %s -.-> %s\n", id(earlier.Name), id(t.Name))
				}
			}
		}
		text.WriteString("  end\n")
	}
	_, err := io.WriteString(out, text.String())
	return err
}

// isLast reports whether only finally tasks follow the task.
func (r *report) isLast(task taskReport) bool {
	return !task.Finally && !slices.ContainsFunc(r.tasks, func(t taskReport) bool { return !t.Finally && slices.Contains(t.Deps(), task.Name) })
}

var markup = regexp.MustCompile(`[^\w =,./-]`)

func plainText(text string) string {
	return markup.ReplaceAllStringFunc(text, func(char string) string { return "#" + strconv.Itoa(int([]rune(char)[0])) + ";" })
}
