// Package usage is "kueuectl usage" and "kueuectl top".
package usage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/flags"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
)

// Report is what -o json prints.
type Report struct {
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	Rows  []*Row    `json:"rows"`
	// WithoutSummary counts the queued runs that ended in the period, and are in no row.
	WithoutSummary int `json:"withoutSummary"`

	byPipeline bool
	rows       map[[2]string]*Row
}

// Row adds up the summaries of some runs.
type Row struct {
	Namespace       string                          `json:"namespace"`
	Pipeline        string                          `json:"pipeline,omitempty"`
	Runs            int64                           `json:"runs"`
	WaitSeconds     int64                           `json:"waitSeconds"`
	TaskWaitSeconds int64                           `json:"taskWaitSeconds"`
	ResourceSeconds map[corev1.ResourceName]float64 `json:"resourceSeconds"`
}

// NewUsageCmd returns the command.
func NewUsageCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams, clock clock.Clock) *cobra.Command {
	var since, until, by, output string
	var allNamespaces bool
	cmd := &cobra.Command{
		Use:     "usage [--since TIME] [--until TIME] [--by namespace|pipeline] [--all-namespaces] [-o json|csv]",
		Short:   "Show how much quota the Tekton runs of a period have used, and how long they waited",
		Long:    "Adds up the summaries of the queued runs that ended in the period. A run that has been deleted or pruned is not counted.",
		Example: "  # Last week, for each pipeline\n  kueuectl usage -A --since 7d\n\n  # One month, for a spreadsheet\n  kueuectl usage -A --by namespace --since 2026-11-01 --until 2026-12-01 -o csv",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SilenceUsage = true
			report, err := newReport(since, until, by, clock.Now())
			if err != nil {
				return err
			}
			show := formats[strings.ToLower(strings.TrimSpace(output))]
			if show == nil {
				return fmt.Errorf("--output %q: must be json or csv, or be left out for a table", output)
			}
			c, namespace, err := connect(getter, allNamespaces)
			if err == nil {
				err = report.read(cmd.Context(), c, namespace)
			}
			if err != nil {
				return err
			}
			if report.WithoutSummary > 0 {
				fmt.Fprintf(streams.ErrOut, "Warning: %d runs have no summary and are left out. They ran on a worker, were never in line, or ended before Kueue wrote summaries.\n", report.WithoutSummary)
			}
			return show(streams, report)
		},
	}
	cmd.Flags().StringVar(&since, "since", "7d", "The start of the period: a time ago such as 12h or 30d, a date such as 2026-11-01 in UTC, or an RFC 3339 time.")
	cmd.Flags().StringVar(&until, "until", "", "The end of the period, which is not a part of it, in the same forms. The default is now.")
	cmd.Flags().StringVar(&by, "by", "pipeline", "Print a row for each namespace, or for each pipeline of each namespace.")
	cmd.Flags().StringVarP(&output, "output", "o", "", "Print json or csv.")
	flags.AddAllNamespacesFlagVar(cmd, &allNamespaces)
	return cmd
}

func connect(getter clientgetter.ClientGetter, allNamespaces bool) (c client.Client, namespace client.InNamespace, err error) {
	config, err := getter.ToRESTConfig()
	if err != nil {
		return nil, "", err
	}
	name, _, err := getter.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, "", err
	} else if !allNamespaces {
		namespace = client.InNamespace(name)
	}
	c, err = runclient.New(config)
	return c, namespace, err
}

func parseTime(flag, text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	const century = 36500
	if days, isDays := strings.CutSuffix(strings.ToLower(text), "d"); isDays {
		if count, err := strconv.ParseFloat(days, 64); err == nil && count >= 0 && count <= century {
			return now.Add(-time.Duration(count * 24 * float64(time.Hour))), nil
		}
	}
	if ago, err := time.ParseDuration(strings.ToLower(text)); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if at, err := time.Parse(layout, strings.ToUpper(text)); err == nil {
			return at, nil
		}
	}
	return now, fmt.Errorf("--%s %q: must be a time ago such as 12h or 30d, a date such as 2026-11-01, or a time such as 2026-11-01T09:00:00Z", flag, text)
}

func newReport(since, until, by string, now time.Time) (*Report, error) {
	r := &Report{Rows: []*Row{}, rows: map[[2]string]*Row{}}
	var sinceErr, untilErr error
	// The times of runs are in whole seconds, and a run that has ended in this one is in the period.
	now = now.UTC().Truncate(time.Second).Add(time.Second)
	r.Since, sinceErr = parseTime("since", since, now)
	r.Until, untilErr = parseTime("until", cmp.Or(until, "0s"), now)
	by = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(by)), "s")
	switch r.byPipeline = by == "pipeline"; {
	case sinceErr != nil || untilErr != nil:
		return nil, cmp.Or(sinceErr, untilErr)
	case !r.Since.Before(r.Until):
		return nil, fmt.Errorf("--since is %s, which is not before the end of the period, %s; give an earlier one", r.Since.Format(time.RFC3339), r.Until.Format(time.RFC3339))
	case !r.byPipeline && by != "namespace":
		return nil, fmt.Errorf("--by %q: must be namespace or pipeline", by)
	}
	return r, nil
}

func (r *Report) read(ctx context.Context, c client.Reader, namespace client.InNamespace) error {
	err := runclient.Each(ctx, c, &tektonv1.PipelineRunList{}, func(object runtime.Object) error {
		run := object.(*tektonv1.PipelineRun)
		r.add(run, run.Status.CompletionTime)
		return nil
	}, namespace, client.HasLabels{tekton.HoldTasksLabel})
	if err != nil {
		return err
	}
	lone, err := labels.Parse(tekton.HoldTasksLabel + ",!" + pipeline.PipelineRunUIDLabelKey)
	if err != nil {
		return err
	}
	return runclient.Each(ctx, c, &tektonv1.TaskRunList{}, func(object runtime.Object) error {
		if taskRun := object.(*tektonv1.TaskRun); lonetask.IsLone(taskRun) {
			r.add(taskRun, taskRun.Status.CompletionTime)
		}
		return nil
	}, namespace, client.MatchingLabelsSelector{Selector: lone})
}

func (r *Report) add(run metav1.Object, ended *metav1.Time) {
	if ended == nil || ended.Time.Before(r.Since) || !ended.Time.Before(r.Until) {
		return
	}
	usage, key := tekton.UsageOf(run), [2]string{run.GetNamespace()}
	if usage == nil {
		r.WithoutSummary++
		return
	} else if r.byPipeline {
		key[1] = runclient.PipelineName(run)
	}
	if r.rows[key] == nil {
		r.rows[key] = &Row{Namespace: key[0], Pipeline: key[1], ResourceSeconds: map[corev1.ResourceName]float64{}}
		at, _ := slices.BinarySearchFunc(r.Rows, key, func(row *Row, key [2]string) int {
			return slices.Compare([]string{row.Namespace, row.Pipeline}, key[:])
		})
		r.Rows = slices.Insert(r.Rows, at, r.rows[key])
	}
	row := r.rows[key]
	row.Runs, row.WaitSeconds, row.TaskWaitSeconds = row.Runs+1, row.WaitSeconds+usage.WaitSeconds, row.TaskWaitSeconds+usage.TaskWaitSeconds
	for name, amount := range usage.ResourceSeconds {
		// A run's owner can write anything there, and must not be able to break the report.
		row.ResourceSeconds[name] += min(max(0, amount), 1e30)
	}
}

// resources returns all that any row has used, and always CPU and memory.
func (r *Report) resources() []corev1.ResourceName {
	first := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}
	var others []corev1.ResourceName
	for _, row := range r.Rows {
		others = slices.AppendSeq(others, maps.Keys(row.ResourceSeconds))
	}
	slices.Sort(others)
	return append(first, slices.DeleteFunc(slices.Compact(others), func(name corev1.ResourceName) bool { return slices.Contains(first, name) })...)
}
