package main

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestAMissedTargetIsReportedAsMissed(t *testing.T) {
	r := newReport()
	r.compare(row{what: "Faster", direct: duration(17700 * time.Millisecond), verdict: atLeast("100×", 99.94, 100)})
	r.compare(row{what: "Smaller", breakwater: size(3_700_000), verdict: atMost("1.1×", 1.1, 1.1)})
	for _, want := range []string{
		"| Faster | 17.7 s |  |  | 100× | **missed**: 99.9× |",
		"| Smaller |  |  | 3.70 MB | 1.1× | met: 1.10× |",
	} {
		if !strings.Contains(r.markdown(), want) {
			t.Errorf("no line %q in:\n%s", want, r.markdown())
		}
	}
}

func TestTheChartIsXMLWithBarsInProportion(t *testing.T) {
	svg := chart([]panel{{"a <b> & c", []bar{{directName, 8, "8"}, {breakwaterName, 2, "2"}}}})
	var parsed struct {
		Texts []string `xml:"text"`
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(svg), &parsed); err != nil {
		t.Fatal(err)
	}
	if len(parsed.Rects) != 3 || parsed.Rects[1].Width != "480.0" || parsed.Rects[2].Width != "120.0" {
		t.Errorf("bars are %v, want a background and widths 480 and 120", parsed.Rects)
	}
	if !slices.Contains(parsed.Texts, "a <b> & c") {
		t.Errorf("the title is not among %q", parsed.Texts)
	}
}
