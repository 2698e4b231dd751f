package exec

import (
	"os/exec"
	"strings"
	"testing"
)

func TestTheCommandsOwnFlagsChooseItsContext(t *testing.T) {
	for _, test := range []struct{ command, given, want, says string }{
		{"helm list --kube-context other", "", "other", ""},
		{"helm --kube-context=other list", "other", "other", ""},
		{"helm list --kube-context", "", "", ""},
		{"helm list --kube-context other", "prod", "prod", "only one of them"},
		{"kubectl --context=a --context b get pods", "", "b", ""},
		{"kubectl exec pod -- kubectl --context inner version", "prod", "prod", ""},
		{"kubectl --kubeconfig file --context other version", "", "", "goes round Breakwater"},
		{"diff --context=3 a b", "", "", ""},
	} {
		var said strings.Builder
		args := strings.Fields(test.command)
		config := Config{Context: test.given, Command: &exec.Cmd{Args: args}, Progress: &said}
		if err := config.followCommand(args[0]); err != nil {
			said.WriteString(err.Error())
		}
		if config.Context != test.want || !strings.Contains(said.String(), test.says) || test.says == "" && said.Len() > 0 {
			t.Errorf("%+v: the context is %q, and it says %q", test, config.Context, said.String())
		}
	}
}
