package load

import (
	"strings"
	"testing"
)

func TestAMissingKubeBurnerSaysWhereToGetIt(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := FindBurner("")
	if err == nil || !strings.Contains(err.Error(), "kube-burner/releases") || !strings.Contains(err.Error(), "KUBE_BURNER") {
		t.Errorf("got %v, want an error that names the download page and the setting", err)
	}
}

func TestFailedRequestsAreFoundInTheLog(t *testing.T) {
	const failure = `level=error msg="Error patching object"`
	got := loggedErrors("level=info msg=\"0 errors\"\n" + failure + "\nlevel=info msg=done\n")
	if len(got) != 1 || got[0] != failure {
		t.Errorf("got %q, want only %q", got, failure)
	}
}
