package differential

import (
	"strings"
	"testing"
)

func TestRegressions(t *testing.T) {
	both, one := []string{"v1", "v1/Pod"}, []string{"v1"}
	for name, c := range map[string]struct {
		direct, through Outcome
		want            string
	}{
		"both succeed":      {},
		"both fail":         {direct: Outcome{Error: "no"}, through: Outcome{Error: "no"}},
		"a cure":            {direct: Outcome{Error: "no"}},
		"more capabilities": {direct: Outcome{Capabilities: one}, through: Outcome{Capabilities: both}},
		"a failure":         {through: Outcome{Error: "refused"}, want: "not through the front: refused"},
		"a lost capability": {direct: Outcome{Capabilities: both}, through: Outcome{Capabilities: one}, want: "lack [v1/Pod]"},
		"a lost watch":      {direct: Outcome{Watched: both}, through: Outcome{Watched: one}, want: "not watch [v1/Pod]"},
	} {
		got := strings.Join(Regressions(Results{ArgoLoads: c.direct}, Results{ArgoLoads: c.through}), "\n")
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	if len(Regressions(Results{ArgoLoads: {}}, Results{})) == 0 {
		t.Error("a step that was not run counts as a success")
	}
}
