package report

import (
	"fmt"
	"html"
	"math"
	"time"
)

// Series is one line of a plot.
type Series struct {
	Name  string
	Times Sample
}

// The plot's layout, in pixels.
const (
	width, left, right = 760, 190, 660
	top, lineHeight    = 72, 40
)

// Plot returns an SVG with a dot for each time and a bar at each median, on a logarithmic axis.
func Plot(title, subtitle string, series []Series) []byte {
	low, high := time.Millisecond, time.Second
	for _, s := range series {
		for low > time.Microsecond && s.Times.Quantile(0) < low {
			low /= 10
		}
		high = max(high, s.Times.Quantile(1)*5/4)
	}
	x := func(d time.Duration) float64 {
		return left + (right-left)*math.Log(Ratio(max(d, low), low))/math.Log(Ratio(high, low))
	}
	bottom := top + lineHeight*len(series)

	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" role="img">
<title>%[3]s</title>
<rect width="%[1]d" height="%[2]d" fill="#ffffff"/>
`, width, bottom+36, html.EscapeString(title))
	text := func(x float64, y int, style, content string) {
		svg = fmt.Appendf(svg, "<text x=\"%.1f\" y=\"%d\" %s>%s</text>\n", x, y, style, html.EscapeString(content))
	}
	line := func(x float64, from, to int, style string) {
		svg = fmt.Appendf(svg, "<line x1=\"%.1f\" y1=\"%d\" x2=\"%.1[1]f\" y2=\"%[3]d\" %[4]s/>\n", x, from, to, style)
	}
	const ink, faint = `fill="#1f2328"`, `fill="#59636e"`
	text(16, 26, ink+` font-size="16" font-weight="bold"`, title)
	text(16, 46, faint, subtitle)
	text(width-16, top-2, faint+` text-anchor="end"`, "median")
	for tick := low; tick <= high; tick *= 10 {
		line(x(tick), top, bottom, `stroke="#d1d9e0"`)
		text(x(tick), bottom+18, faint+` text-anchor="middle"`, tickLabel(tick))
	}
	for i, s := range series {
		y := top + lineHeight*i + lineHeight/2
		text(16, y+4, ink, s.Name)
		for j, d := range s.Times {
			// Equal times are fanned out, so that each shows.
			svg = fmt.Appendf(svg, "<circle cx=\"%.1f\" cy=\"%d\" r=\"3\" fill=\"#0969da\" fill-opacity=\"0.45\"/>\n", x(d), y+j%7*3-9)
		}
		line(x(s.Times.Median()), y-15, y+15, `stroke="#1f2328" stroke-width="1.5"`)
		text(width-16, y+4, ink+` text-anchor="end" font-weight="bold"`, Time(s.Times.Median()))
	}
	return append(svg, "</svg>\n"...)
}

func tickLabel(d time.Duration) string {
	switch {
	case d >= time.Second:
		return fmt.Sprintf("%d s", d/time.Second)
	case d >= time.Millisecond:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	default:
		return Time(d)
	}
}
