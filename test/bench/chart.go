package main

import (
	"fmt"
	"html"
	"strings"
)

// A panel is one bar chart, on a linear scale of its own that starts at zero.
type panel struct {
	title string
	bars  []bar
}

type bar struct {
	name  string
	value float64
	label string
}

const (
	directName     = "Direct"
	nginxName      = "nginx cache"
	breakwaterName = "Breakwater"
)

func chart(panels []panel) string {
	const width, margin, barsStart, longestBar, lineHeight = 760, 20, 110, 480, 24
	var body strings.Builder
	y := 0
	for _, p := range panels {
		y += lineHeight + 10
		fmt.Fprintf(&body, "<text x=\"%d\" y=\"%d\" font-weight=\"bold\">%s</text>\n", margin, y, html.EscapeString(p.title))
		var largest float64
		for _, b := range p.bars {
			largest = max(largest, b.value)
		}
		for _, b := range p.bars {
			y += lineHeight
			colour := "#9aa4af"
			if b.name == breakwaterName {
				colour = "#0b6bcb"
			}
			var length float64
			if b.value > 0 {
				length = max(1, longestBar*b.value/largest)
			}
			fmt.Fprintf(&body, "<text x=\"%d\" y=\"%d\">%s</text>\n", margin, y, html.EscapeString(b.name))
			fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"16\" fill=\"%s\"/>\n", barsStart, y-13, length, colour)
			fmt.Fprintf(&body, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", barsStart+length+8, y, html.EscapeString(b.label))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Direct access, an nginx cache and Breakwater, side by side</title>
<rect width="100%%" height="100%%" fill="#ffffff"/>
%[3]s</svg>
`, width, y+margin, body.String())
}
