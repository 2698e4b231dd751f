package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// A row compares the three ways to reach the cluster. Cells that do not apply stay empty.
type row struct {
	what, direct, nginx, breakwater string
	verdict                         verdict
}

// A verdict holds a measured ratio against its target.
type verdict struct{ target, result string }

func judge(target string, met bool, result string) verdict {
	outcome := "**missed**"
	if met {
		outcome = "met"
	}
	if result != "" {
		outcome += ": " + result
	}
	return verdict{target, outcome}
}

func atLeast(target string, ratio, bound float64) verdict {
	return judge(target, ratio >= bound, number(ratio)+"×")
}

func atMost(target string, ratio, bound float64) verdict {
	return judge(target, ratio <= bound, number(ratio)+"×")
}

type table struct {
	title  string
	header []string
	rows   [][]string
}

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (t *table) markdown() string {
	if len(t.rows) == 0 {
		return ""
	}
	text := fmt.Sprintf("\n## %s\n\n| %s |\n|%s\n", t.title, strings.Join(t.header, " | "), strings.Repeat("---|", len(t.header)))
	for _, cells := range t.rows {
		text += "| " + strings.Join(cells, " | ") + " |\n"
	}
	return text
}

type report struct {
	preamble                 string
	comparison, load, growth table
	panels                   []panel
}

func newReport() *report {
	return &report{
		comparison: table{title: "Side by side", header: []string{"What", "Direct", "nginx cache", "Breakwater", "Target", "Result"}},
		load: table{title: "Under kube-burner", header: []string{
			"Job", "Path", "Job's time", "Job's errors", "v2 requests", "Failed", "p50", "p99", "/apis requests", "Failed", "p50", "p99",
		}},
		growth: table{title: "Growth", header: []string{
			"CRDs", "v2, uncompressed", "Cold start", "CPU for it", "Settled", "Peak", "One new CRD", "The same for Argo CD",
		}},
	}
}

func (r *report) compare(row row) {
	r.comparison.add(row.what, row.direct, row.nginx, row.breakwater, row.verdict.target, row.verdict.result)
	progress("  %s: direct %s, nginx %s, Breakwater %s  %s",
		row.what, cmp.Or(row.direct, "-"), cmp.Or(row.nginx, "-"), cmp.Or(row.breakwater, "-"), row.verdict.result)
}

// compareBars adds a row, and the same figures to the chart.
func (r *report) compareBars(what, better string, v verdict, direct, nginx, breakwater bar) {
	r.compare(row{what, direct.label, nginx.label, breakwater.label, v})
	r.panels = append(r.panels, panel{what + " (" + better + " is better)", []bar{direct, nginx, breakwater}})
}

func (r *report) markdown() string {
	return "# Benchmark results\n\n" + r.preamble + "\n" + r.comparison.markdown() + r.load.markdown() + r.growth.markdown()
}

func (r *report) write(dir string) error {
	if err := os.WriteFile(filepath.Join(dir, "results.md"), []byte(r.markdown()), 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "performance.svg"), []byte(chart(r.panels)), 0o644)
}

// number keeps three significant digits, and every digit before the point.
func number(v float64) string {
	if v <= 0 {
		return "0"
	}
	decimals := max(0, 2-int(math.Floor(math.Log10(v))))
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

func duration(d time.Duration) string {
	if d < time.Second {
		return number(d.Seconds()*1e3) + " ms"
	}
	return number(d.Seconds()) + " s"
}

func size[N int | uint64](bytes N) string {
	if bytes < 1e6 {
		return number(float64(bytes)/1e3) + " kB"
	}
	return number(float64(bytes)/1e6) + " MB"
}

func ratio[N ~int | ~int64 | ~uint64](a, b N) float64 { return float64(a) / float64(b) }
