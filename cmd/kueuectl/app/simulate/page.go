package simulate

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
)

// This file has -o html. The template escapes all that comes from the input.

//go:embed page.html.tmpl
var pageTemplate string

// The size of a plot's area, which the template has too.
const plotWidth, plotHeight = 800, 200

type plot struct {
	Title          string
	Recorded, Line string
	// Limit is the height of the quota, or negative.
	Limit          float64
	XTicks, YTicks []tick
}

type tick struct {
	At    float64
	Label string
}

type section struct {
	Title string
	Plots []plot
	// Pipelines has the name, the runs and the waits of those that wait longest.
	Pipelines [][]string
}

func printPage(out io.Writer, r *Report) error {
	page := struct {
		Heading  string
		Table    [][]string
		Remarks  []string
		Sections []section
	}{Heading: r.heading(), Table: r.table(), Remarks: r.remarks()}
	// Every plot has the same axis of time.
	span := max(1, r.Recorded.MakespanSeconds)
	for _, result := range r.Results {
		span = max(span, result.MakespanSeconds)
	}
	for _, result := range r.Results {
		s := section{Title: runclient.Resources(result.Quota) + " (" + result.queueing() + ")", Pipelines: result.longestWaiting()}
		draw := func(title string, recorded, replayed []float64, limit float64, units []float64, label func(float64) string) {
			top := slices.Max(slices.Concat(recorded, replayed, []float64{limit, units[0]}))
			p := plot{Title: title, Limit: -1, XTicks: ticks(span, plotWidth, timeUnits, shortLength), YTicks: ticks(top, plotHeight, units, label)}
			p.Recorded, p.Line = outline(recorded, r.Recorded.MakespanSeconds/span, top), outline(replayed, result.MakespanSeconds/span, top)
			if limit > 0 {
				p.Limit = math.Round(plotHeight * limit / top)
			}
			s.Plots = append(s.Plots, p)
		}
		for _, name := range r.limited() {
			units := []float64{0.1, 0.5, 1, 2, 5, 10}
			if name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage {
				units = []float64{128 << 20, 512 << 20, 1 << 30}
			}
			draw("Requests of "+string(name), r.Recorded.demand[name], result.demand[name], new(result.Quota[name]).AsApproximateFloat64(), units,
				func(amount float64) string { return new(quantityOf(name, amount)).String() })
		}
		draw("Longest wait, by when the run was created", r.Recorded.waits, result.waits, 0, timeUnits, shortLength)
		page.Sections = append(page.Sections, s)
	}
	return template.Must(template.New("page").Parse(pageTemplate)).Execute(out, page)
}

var timeUnits = []float64{1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600}

var zeroUnit = regexp.MustCompile(`([a-z])0[a-z]$`)

func shortLength(value float64) string { return zeroUnit.ReplaceAllString(length(value), "$1") }

// ticks steps by the first of the units that gives few enough, and doubles the last if none does.
func ticks(top, size float64, units []float64, label func(float64) string) (all []tick) {
	const most = 6
	step := units[0]
	for i := 1; top/step > most; i++ {
		if step *= 2; i < len(units) {
			step = units[i]
		}
	}
	for at := 0.0; at <= top; at += step {
		all = append(all, tick{math.Round(size * at / top), label(at)})
	}
	return all
}

// outline returns a path over the values, which fill a share of the width.
func outline(values []float64, share, top float64) string {
	var points strings.Builder
	x := func(i int) float64 { return share * plotWidth * float64(i) / plotPoints }
	for i, value := range values {
		if y := plotHeight * value / top; i == 0 || value != values[i-1] {
			fmt.Fprintf(&points, "H%.1fV%.1f", x(i), -y)
		}
	}
	return fmt.Sprintf("M0 0%sH%.1fV0", &points, x(plotPoints))
}

func (r *Result) longestWaiting() (rows [][]string) {
	const most = 10
	names := slices.SortedFunc(maps.Keys(r.byPipeline), func(a, b string) int {
		return cmp.Or(cmp.Compare(r.byPipeline[b].P95, r.byPipeline[a].P95), cmp.Compare(a, b))
	})
	for _, name := range names[:min(most, len(names))] {
		waits := r.byPipeline[name]
		rows = append(rows, []string{name, fmt.Sprint(len(waits.sorted)), length(waits.P50), length(waits.P95), length(waits.Max)})
	}
	return rows
}
