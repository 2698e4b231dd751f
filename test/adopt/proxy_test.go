package adopt_test

import (
	"net"
	"net/http"
	"testing"

	"breakwater.dev/breakwater/test/harness"
)

func TestProxyKeepsTheServerAddress(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	explain := []string{"explain", "configmap", "--output=plaintext-openapiv2"}
	_, err := harness.Kubectl(t.Context(), c.Config(c.Admin), explain...)
	wantError(t, err, "unable to handle the request")

	output, err := harness.Kubectl(t.Context(), through(c.Config(c.Admin), c.proxy.Address(), c.front.CA()), explain...)
	harness.Must(t, err)
	wantText(t, output.Stdout, "binaryData")

	reply, err := harness.Get(t.Context(), c.front.Config(c.Admin), "/openapi/v2")
	harness.Must(t, err)
	harness.Must(t, reply.Expect(http.StatusOK))

	// A tunnel grants nothing by itself.
	reply, err = harness.Get(t.Context(), through(c.Config(harness.User{}), c.proxy.Address(), c.front.CA()), "/openapi/v2")
	harness.Must(t, err)
	harness.Must(t, reply.Expect(http.StatusForbidden))
}

func TestProxyNeverDialsWhatACallerNames(t *testing.T) {
	t.Parallel()
	c := brokenCluster(t)
	other, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer other.Close()

	config := through(c.Config(c.Admin), c.proxy.Address(), c.front.CA())
	config.Host = "https://" + other.Addr().String()
	_, err = harness.Get(t.Context(), config, "/version")
	wantError(t, err, "Forbidden")

	// Connections are accepted in order, so one from the front would come before this.
	marker, err := net.Dial("tcp", other.Addr().String())
	harness.Must(t, err)
	defer marker.Close()
	first, err := other.Accept()
	harness.Must(t, err)
	defer first.Close()
	if first.RemoteAddr().String() != marker.LocalAddr().String() {
		t.Errorf("%s dialled the refused address", first.RemoteAddr())
	}
}
