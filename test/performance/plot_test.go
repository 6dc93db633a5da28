package performance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kueue/fork/test/harness"
)

func seriesFile(l lane) string {
	return filepath.Join(harness.Root(), "bin", "quota-in-use-"+l.name+".json")
}

// saveSeries lets lanes that were run one by one share a plot.
func (o *outcome) saveSeries(l lane) error {
	data, err := json.Marshal(o.series)
	return errors.Join(err, os.WriteFile(seriesFile(l), data, 0o600))
}

// plot draws the saved quota in use of these lanes as SVG, each point the mean of 15 seconds.
func plot(load *backlog, lanes ...lane) ([]byte, error) {
	const left, top, width, height, smoothing = 50, 20, 590, 260, 15
	warmUp := load.warmUp
	var svg bytes.Buffer
	svg.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 330" font-family="sans-serif" font-size="13">` + "\n" +
		`<title>Quota in use over time</title><rect width="800" height="330" fill="white"/>` + "\n")
	seconds := (warmUp + window).Seconds()
	x := func(second float64) float64 { return left + width*second/seconds }
	y := func(share float64) float64 { return top + height*(1-share) }
	fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="#eee"/><text x="%d" y="%d">warm-up</text>`+"\n", left, top, x(warmUp.Seconds())-left, height, left+6, top+16)
	for share := 0.0; share <= 1; share += 0.25 {
		fmt.Fprintf(&svg, `<path d="M%d %.0fh%d" stroke="#ccc"/><text x="%d" y="%.0f" text-anchor="end">%.0f%%</text>`+"\n", left, y(share), width, left-6, y(share)+4, 100*share)
	}
	for second := 0.0; second <= seconds; second += 300 {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d" text-anchor="middle">%.0f min</text>`+"\n", x(second), top+height+20, second/60)
	}
	for i, l := range lanes {
		var series []float64
		if data, err := os.ReadFile(seriesFile(l)); errors.Is(err, os.ErrNotExist) {
			continue
		} else if err = errors.Join(err, json.Unmarshal(data, &series)); err != nil {
			return nil, err
		}
		color := []string{"#009e73", "#0072b2", "#d55e00"}[i]
		fmt.Fprintf(&svg, `<polyline fill="none" stroke="%s" stroke-width="2" points="`, color)
		var second float64
		for chunk := range slices.Chunk(series, smoothing) {
			second += float64(len(chunk))
			fmt.Fprintf(&svg, "%.0f,%.0f ", x(second), y(sum(slices.Values(chunk))/float64(len(chunk))))
		}
		fmt.Fprintf(&svg, `"/>`+"\n"+`<text x="%d" y="%d" fill="%s">%s: %.0f%%</text>`+"\n", left+width+10, top+20+24*i, color, l.name, 100*sum(slices.Values(series[int(warmUp.Seconds()):]))/window.Seconds())
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes(), nil
}
