package performance

import (
	"bytes"
	"fmt"
	"slices"
)

// plot draws the quota in use of these lanes as SVG, each point the mean of five seconds.
func plot(names []string, outcomes map[string]*outcome) []byte {
	const left, top, width, height, smoothing = 50, 20, 600, 260, 5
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
	for second := 0.0; second <= seconds; second += 60 {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d" text-anchor="middle">%.0f min</text>`+"\n", x(second), top+height+20, second/60)
	}
	for i, name := range names {
		color := []string{"#009e73", "#0072b2", "#d55e00"}[i]
		fmt.Fprintf(&svg, `<polyline fill="none" stroke="%s" stroke-width="2" points="`, color)
		var second float64
		for chunk := range slices.Chunk(outcomes[name].inUse, smoothing) {
			second += smoothing
			fmt.Fprintf(&svg, "%.0f,%.0f ", x(second), y(sum(slices.Values(chunk))/smoothing))
		}
		fmt.Fprintf(&svg, `"/>`+"\n"+`<text x="%d" y="%d" fill="%s">%s: %.0f%%</text>`+"\n", left+width+10, top+20+24*i, color, name, 100*outcomes[name].meanInUse())
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
