package simulate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/printers"

	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

var formats = map[string]func(io.Writer, *Report) error{
	"":     printTable,
	"html": printPage,
	"json": func(out io.Writer, r *Report) error {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	},
}

func seconds(value float64) time.Duration { return time.Duration(value * float64(time.Second)) }

func length(value float64) string { return runclient.Duration(seconds(value)) }

func runs(count int) string {
	if count == 1 {
		return "1 run"
	}
	return fmt.Sprint(count, " runs")
}

func (c Count) String() string { return fmt.Sprintf("%s: %d, such as %s", c.What, c.Count, c.Example) }

func (r *Result) queueing() string {
	return fmt.Sprintf("%s, %s, %s", r.Reservation, r.StepRequests, r.Order)
}

// limited returns the resources that a quota limits and tasks request, or else all that they request.
func (r *Report) limited() []corev1.ResourceName {
	requested := slices.Sorted(maps.Keys(r.Recorded.Peak))
	var names []corev1.ResourceName
	for _, result := range r.Results {
		names = slices.AppendSeq(names, maps.Keys(result.InUse))
	}
	if names == nil {
		return requested
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// table returns the header, the recorded figures, and a row for each result.
func (r *Report) table() [][]string {
	names := r.limited()
	row := func(quota, queueing, inUse string, f *Figures) []string {
		return []string{
			quota, queueing, length(f.Wait.P50), length(f.Wait.P95), length(f.RunTime.P50), length(f.RunTime.P95), length(f.MakespanSeconds),
			cmp.Or(inUse, "-"), runclient.Resources(utilmaps.FilterKeys(f.Peak, names)),
		}
	}
	rows := [][]string{{"Quota", "Queueing", "Wait p50", "Wait p95", "Run p50", "Run p95", "Total", "In use", "Peak"}, row("recorded", "-", "", &r.Recorded)}
	for _, result := range r.Results {
		var shares []string
		for _, name := range slices.Sorted(maps.Keys(result.InUse)) {
			if shares = append(shares, fmt.Sprintf("%.0f%%", 100*result.InUse[name])); len(names) > 1 {
				shares[len(shares)-1] = string(name) + "=" + shares[len(shares)-1]
			}
		}
		if result.NeverFit == r.Runs {
			rows = append(rows, append([]string{runclient.Resources(result.Quota), result.queueing()}, slices.Repeat([]string{"-"}, len(rows[0])-2)...))
		} else {
			rows = append(rows, row(runclient.Resources(result.Quota), result.queueing(), strings.Join(shares, ","), &result.Figures))
		}
	}
	return rows
}

func (r *Report) heading() string {
	return fmt.Sprintf("Replayed %s, from %s on.", runs(r.Runs), r.From.Format("2006-01-02 15:04 MST"))
}

// remarks returns what the table does not show.
func (r *Report) remarks() (lines []string) {
	for _, result := range r.Results {
		quota := runclient.Resources(result.Quota)
		if result.SmallestFor != "" {
			lines = append(lines, fmt.Sprintf("The smallest quota for a wait of %s is %s (%s).", result.SmallestFor, quota, result.queueing()))
		}
		if result.NeverFit > 0 {
			lines = append(lines, fmt.Sprintf("With %s (%s), the figures leave out %s that could never start, such as %s.",
				quota, result.queueing(), runs(result.NeverFit), result.NeverFitExample))
		}
	}
	for _, count := range r.LeftOut {
		lines = append(lines, "Left out: "+count.String())
	}
	for _, count := range r.Notes {
		lines = append(lines, "Note: "+count.String())
	}
	return lines
}

func printTable(out io.Writer, r *Report) error {
	fmt.Fprint(out, r.heading(), "\n\n")
	err := runclient.PrintTable(out, r.table())
	if remarks := r.remarks(); remarks != nil && err == nil {
		_, err = fmt.Fprint(out, "\n", printers.EscapeTerminal(strings.Join(remarks, "\n")), "\n")
	}
	return err
}
