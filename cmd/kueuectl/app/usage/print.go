package usage

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
)

var formats = map[string]func(genericiooptions.IOStreams, *Report) error{
	"": func(streams genericiooptions.IOStreams, r *Report) error {
		if len(r.Rows) == 0 {
			_, err := fmt.Fprintf(streams.ErrOut, "No queued run has ended between %s and %s.\n", r.Since.Format(time.RFC3339), r.Until.Format(time.RFC3339))
			return err
		}
		return runclient.PrintTable(streams.Out, r.table(false))
	},
	"csv": func(streams genericiooptions.IOStreams, r *Report) error {
		rows := r.table(true)
		for _, row := range rows {
			for i := range row {
				row[i] = inert(row[i])
			}
		}
		return csv.NewWriter(streams.Out).WriteAll(rows)
	},
	"json": func(streams genericiooptions.IOStreams, r *Report) error {
		encoder := json.NewEncoder(streams.Out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	},
}

// inert keeps a spreadsheet from taking a name for a formula, also one that splits cells at semicolons.
func inert(cell string) string {
	cell = strings.Map(func(r rune) rune {
		if r == ';' || unicode.IsControl(r) {
			return ' '
		}
		return r
	}, cell)
	if text := strings.TrimSpace(cell); text != "" && strings.ContainsAny(text[:1], "=+-@") {
		return "'" + cell
	}
	return cell
}

// table returns the header and the rows. For a spreadsheet, times are numbers and amounts have more decimals.
func (r *Report) table(forSpreadsheet bool) [][]string {
	header, decimals := []string{"namespace", "pipeline", "runs", "mean wait", "mean task wait"}, 2
	mean := func(seconds, runs int64) string {
		return runclient.Duration(time.Duration(seconds) * time.Second / time.Duration(runs))
	}
	if forSpreadsheet {
		header[3], header[4], decimals = "mean wait seconds", "mean task wait seconds", 6
		mean = func(seconds, runs int64) string {
			return strconv.FormatFloat(float64(seconds)/float64(runs), 'f', 1, 64)
		}
	}
	rows := [][]string{header}
	for _, row := range r.Rows {
		rows = append(rows, []string{row.Namespace, row.Pipeline, fmt.Sprint(row.Runs), mean(row.WaitSeconds, row.Runs), mean(row.TaskWaitSeconds, row.Runs)})
	}
	for _, name := range r.resources() {
		title, unit := string(name)+" hours", time.Hour.Seconds()
		if name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage {
			title, unit = string(name)+" GiB-hours", unit*(1<<30)
		}
		rows[0] = append(rows[0], title)
		for i, row := range r.Rows {
			rows[i+1] = append(rows[i+1], strconv.FormatFloat(row.ResourceSeconds[name]/unit, 'f', decimals, 64))
		}
	}
	for i := 0; !r.byPipeline && i < len(rows); i++ {
		rows[i] = slices.Delete(rows[i], 1, 2)
	}
	return rows
}
